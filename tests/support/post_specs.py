"""Specs with a `post` stage, and runs that are about an issue or a pull request."""

import json

PULL_BRANCH = "feature"
ORIGINAL_CODE = "".join(f"line {number}\n" for number in range(1, 41))
CHANGED_CODE = ORIGINAL_CODE.replace("line 20\n", "line twenty\n")
"""Its diff from `ORIGINAL_CODE` covers the lines 17 to 23."""
LABEL_KEYS = {"allow": ["bug", "question", "docs"]}
REVIEW = {"body": "One **remark**.", "comments": [{"path": "app.py", "line": 20, "body": "Use a `digit`."}]}
ISSUES = [{"title": "First", "body": "One."}, {"title": "Second", "body": "Two."}]
VALUES_BY_POST_TYPE = {"comment": "Thanks for the **report**.", "labels": ["bug"], "issues": ISSUES, "review": REVIEW}


def get_post_path(post_type):
    return "reply.md" if post_type == "comment" else "reply.json"


def build_post_spec(post_type, write_keys=None, **post_keys):
    """Return a spec whose stage `send` posts what its stage `write` copies from the file of `set_post_input`."""
    write_stage = {"run": 'cp "$HOME/input$ZOO_KEY" "$ZOO_OUTPUT_REPLY"', "idempotent": True, "outputs": ["reply"]}
    if "role" in (write_keys or {}):
        write_stage = {"prompt": "Write it.", "outputs": ["reply"]}
    label_keys = LABEL_KEYS if post_type == "labels" else {}
    return {
        "artifacts": {"reply": get_post_path(post_type)},
        "roles": {"writer": "agent"},
        "gates": {"check": {}},
        "stages": {
            "write": write_stage | (write_keys or {}),
            "send": {"post": post_type, "inputs": ["reply"], **label_keys, **post_keys},
        },
    }


def set_post_input(project, value, key=""):
    (project.home / f"input{key}").write_text(value if isinstance(value, str) else json.dumps(value))


def push_pull_branch(project):
    """Push `ORIGINAL_CODE` to `main` and `CHANGED_CODE` to `PULL_BRANCH`, as the file app.py."""
    project.commit_files({"app.py": ORIGINAL_CODE})
    project.run_git("switch", "-q", "-c", PULL_BRANCH)
    project.commit_files({"app.py": CHANGED_CODE})
    project.run_git("switch", "-q", "main")
    if url := project.run_git("remote", "get-url", "origin", check=False):
        token = project.github.build_environ("alice")[f"{project.forge.upper()}_TOKEN"]
        project.run_git("push", "-q", url.replace("://", f"://alice:{token}@"), "main", PULL_BRANCH)


def start_post_run(project, spec, *, run="r1", **start_fields):
    """Record a run without syncing it. `start_fields` may have the number of its `issue` or `pull`."""
    project.write_spec(spec)
    with project.open_zoo() as zoo:
        zoo.start("flow", run=run, forge=getattr(project, "forge", "local"), by="alice", **start_fields)


def run_post_spec(project, spec, value=None, *, run="r1", **start_fields):
    if value is not None:
        set_post_input(project, value)
    start_post_run(project, spec, run=run, **start_fields)
    return project.sync_run(run)
