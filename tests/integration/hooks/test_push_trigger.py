"""Tests the `push` trigger in a shared repository."""

from gitflow_zoo.scaffold.hook_installer import install_hooks
from tests.support.project import ALICE, wait_until

SPEC = """
triggers: {push: {paths: "docs/**", max_runs_per_day: 2}}
artifacts: {note: {path: note.json, schema: ../schemas/note.json}}
stages:
  write: {run: sh specs/flow/write.sh, outputs: [note]}
"""
FILES = {"specs/flow/write.sh": "echo 1 > note.json", "schemas/note.json": '{"type": "integer"}'}


def test_push_starts_run_with_spec_of_default_branch_up_to_daily_limit(project):
    project.commit_files({"specs/flow.yml": SPEC, **FILES})
    shared_repository = project.create_clone("shared.git", "--bare", "--template=")
    shared_repository.run_git("remote", "remove", "origin")
    project.run_git("remote", "add", "origin", str(shared_repository.root))
    with shared_repository.open_zoo() as zoo:
        install_hooks(zoo)
    log_path = shared_repository.root / "zoo/hooks.log"

    def push_files(branch, files, expected_line):
        commit = project.commit_files(files)
        project.run_git("push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        wait_until(lambda: log_path.exists() and expected_line in log_path.read_text())
        return commit

    push_files("main", {"other": "a"}, "no changed file matches")
    push_files("main", {"docs/a.md": "a"}, "flow-push-main-1: the run completed")
    files = {"docs/b.md": "b", "specs/flow/write.sh": "echo 2 > note.json"}
    commit = push_files("topic", files, "flow-push-topic-1: the run completed")
    push_files("third", {"docs/c.md": "c"}, "its 2 runs for today")
    state = project.read_state("flow-push-topic-1")
    assert (state.plan.base, state.start_event.base_branch, state.trigger_event.actor) == (commit, "topic", ALICE)
    assert shared_repository.read_file("note.json", "zoo/flow-push-topic-1/result") == "1\n"
