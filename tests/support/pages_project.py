"""A driver for runs that render the pages in `docs/` with a cached stage, with the same methods on both forges."""

from tests.support.code_project import CodeProject, render_code

RENDER_SCRIPT = """
echo "$(basename "$ZOO_ITEM" .md)" >>"$HOME/trace"
cp "$ZOO_ITEM" "$ZOO_OUTPUT_PAGE"
"""
AGENT_STAGE = {"run": None, "role": "writer", "prompt": "Translate {{ item }}."}
PAGE_A, PAGE_B = "site/a.txt", "site/b.txt"


def build_pages_spec(*, gate=None, render=None, stages=None, **top_level_keys):
    """Return a spec whose gated stage `render` copies each `docs/NAME.md` to `site/NAME.txt`."""
    stage = {
        "foreach": "files('docs/*.md')",
        "key": "item[5:-3]",
        "run": RENDER_SCRIPT,
        "outputs": ["page"],
        "gate": "review",
        "cache": True,
    } | (render or {})
    return {
        "artifacts": {"page": "site/{{ key }}.txt"},
        "gates": {"review": gate or {}},
        "stages": {"render": {key: value for key, value in stage.items() if value is not None}} | (stages or {}),
    } | top_level_keys


class PagesProject(CodeProject):
    """The base has the pages `a` and `b`, of 30 lines each. Methods apply to the latest run, `r1`, `r2` and so on."""

    def __init__(self, driver):
        super().__init__(driver)
        self.run_count = 0
        self.write_spec(build_pages_spec())
        self.change_base({"docs/a.md": render_code(), "docs/b.md": render_code(line1="b")})

    @property
    def run_id(self):
        return f"r{self.run_count}"

    def change_base(self, files):
        self.commit_to("main", files)

    def start_run(self, spec=None, params=None):
        """Start the next run from the tip of `main`, with an empty trace."""
        if self.github:
            self.run_git("pull", "-q", "--ff-only", str(self.github.path), "main")
        (self.home / "trace").write_text("")
        self.run_count += 1
        return self.run_spec(spec, params, run=self.run_id)

    def decide(self, kind="approve", task=None, text="", **options):
        return self.send_command(kind, task, text, run=self.run_id, **options)

    def edit_gate(self, files, gate="render"):
        self.commit_to(f"zoo/{self.run_id}/gate/{gate}", files)
        self.sync_run(self.run_id)

    def merge_result(self, method="merge", run_id=None):
        branch = f"zoo/{run_id or self.run_id}/result"
        if self.github:
            self.github.alice.merge(self.github.get_pull(branch), method)
        else:
            self.merge_branch(branch, "main", method)

    def deliver_first_run(self, spec=None, method="merge"):
        """Complete a run in which the reviewer corrects line 5 of page `a`, and merge it unless `method` is None."""
        self.start_run(spec)
        self.edit_gate({PAGE_A: render_code(line5="corrected")})
        self.decide()
        if method:
            self.merge_result(method)

    def read_result(self, path):
        return self.read_file(path, f"zoo/{self.run_id}/main")

    def list_reviewed_changes(self, gate="render"):
        """Return the paths and the changed lines that the gate's branch shows to a reviewer."""
        run_git = self.github.repository.run_git if self.github else self.run_git
        diff = run_git("diff", "-U0", f"zoo/{self.run_id}/main...zoo/{self.run_id}/gate/{gate}")
        return [line.removeprefix("+++ b/") for line in diff.splitlines() if line[0] in "+-" and line[:3] != "---"]
