"""A driver for runs that change code while their base branch moves, with the same methods on both forges."""

from tests.support.hosted_project import HostedProject

RESULT_BRANCH, GATE_BRANCH = "zoo/r1/result", "zoo/r1/gate/write"
WRITE_SCRIPT = """
echo write >>"$HOME/trace"
cp "$ZOO_REVIEW_NOTES" "$HOME/notes"
sed -i.bak "$(cat "$HOME/edit")" code.txt && rm code.txt.bak
printf 'Rename a line. It was unclear.\\n' >"$ZOO_SUMMARY"
"""


def render_code(**lines):
    """Return a file of 30 numbered lines. The argument `line2="x"` replaces line 2."""
    return "".join(f"{lines.get(f'line{number}', number)}\n" for number in range(1, 31))


def build_code_spec(*, gate=None, write=None, stages=None, **top_level_keys):
    """Return a spec whose gated command `write` edits `code.txt`, as `CodeProject.set_edit` has told it."""
    stage = {"run": WRITE_SCRIPT, "inputs": ["code"], "outputs": ["code"], "gate": "review"} | (write or {})
    return {
        "artifacts": {"code": "./"},
        "gates": {"review": gate or {}},
        "stages": {"write": stage} | (stages or {}),
    } | top_level_keys


def list_pushes_by(github, login):
    """Return the branches that `login` has pushed to, as the fixture `actions_code` records them."""
    pushes = (line.split(" ") for line in (github.path / "ref-pushers").read_text().splitlines())
    return [ref.removeprefix("refs/heads/") for ref, pusher in pushes if pusher == login]


class CodeProject:
    """Wraps a `ProjectDriver` or a `HostedProject`, whose base has `code.txt`. A run first sets line 2 to `run`."""

    def __init__(self, driver):
        self.driver, self.github = driver, driver.github if isinstance(driver, HostedProject) else None
        driver.commit_files({"code.txt": render_code()})
        if self.github:
            driver.run_git("push", "-q", "origin", "main")
        self.set_edit(line2="run")

    def __getattr__(self, name):
        return getattr(self.driver, name)

    def set_edit(self, **lines):
        """Set the lines that the stage `write` replaces in its next rounds."""
        commands = (f"{name.removeprefix('line')}s/.*/{text}/" for name, text in lines.items())
        (self.home / "edit").write_text(";".join(commands))

    def send_command(self, kind, *arguments, by="alice", **options):
        return self.driver.send_command(kind, *arguments, by=by if self.github else f"{by}@example.com", **options)

    def complete_run(self, spec=None):
        self.run_spec(spec or build_code_spec())
        return self.send_command("approve")

    def commit_to(self, branch, files):
        return self.commit_files(files, branch if self.github or branch != "main" else None)

    def merge_branch(self, source, target, method="merge", resolution=None):
        """Merge `source` into `target` with plain git, as a person would. `resolution` has the conflicting files."""
        clone = (
            self.create_clone(f"merge-{len(list(self.home.glob('merge-*')))}", source=self.github.path)
            if self.github
            else self
        )
        prefix = "origin/" if self.github else ""
        clone.run_git("switch", "-q", target)
        if method == "rebase":
            clone.run_git("rebase", "-q", prefix + source)
        else:
            options = ["--squash"] if method == "squash" else ["--no-ff", "--no-commit"]
            clone.run_git("merge", "-q", *options, prefix + source, check=resolution is None)
            clone.write_files(resolution or {})
            clone.run_git("commit", "-qam", f"Merge {source}")
        if self.github:
            clone.run_git("push", "-q", "--force", "origin", target)
        clone.run_git("switch", "-q", "main")

    def merge_delivery(self, method="merge"):
        """Merge the delivery into `main`, and return the resulting `code.txt`."""
        if self.github:
            self.github.alice.merge(self.github.get_pull(RESULT_BRANCH), method)
        else:
            self.merge_branch(RESULT_BRANCH, "main", method)
        return self.read_file("code.txt", "main")

    def get_delivery_state(self):
        return self.get_status_report()["delivery"]["state"]

    @property
    def last_notes(self):
        """The review notes of the last attempt at `write`."""
        return (self.home / "notes").read_text()
