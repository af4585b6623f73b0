"""Time the example spec `translate` against the fake Messages API: a first run, and runs after one page has changed.

After ./zoo-test has installed the fake's dependencies: .venv/bin/python benchmarks/reuse.py
"""

import argparse
import itertools
import json
import shutil
from pathlib import Path

from harness import BENCHMARKS_DIRECTORY, Sandbox, check_equal, format_table, install_engine

from gitflow_zoo.api import Zoo
from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_report_call, make_write_call

SDK_IMPORT_SCRIPT = "import gc, os; gc.disable(); import anthropic; os._exit(0)"
LANGUAGES = ("de", "fr")
SAMPLE_COUNT = 5
_response_counter = itertools.count()


def respond(_request: dict) -> dict:
    text = f"Translation {next(_response_counter)}.\n" * 100
    return make_model_response(make_write_call("translation", text), make_report_call("Translate the page."))


class TranslationProject:
    def __init__(self, sandbox: Sandbox, api: FakeMessagesAPI, executable: Path, page_count: int) -> None:
        self.sandbox, self.api, self.executable, self.page_count = sandbox, api, executable, page_count
        self.run_count = 0
        sandbox.environ |= api.environ
        sandbox.create_repository()
        for directory in ("docs", "specs"):
            (sandbox.root / directory).mkdir()
        shutil.copy(BENCHMARKS_DIRECTORY.parent / "specs/translate.yml", sandbox.root / "specs")
        (sandbox.root / "CODEOWNERS").write_text("/i18n/ bench@example.com\n")
        for index in range(page_count):
            (sandbox.root / f"docs/{index}.md").write_text(f"Page {index}.\n" * 100)

    def change_page(self) -> str:
        """Commit a change of one page, and return the id of the next run."""
        self.run_count += 1
        with (self.sandbox.root / f"docs/{self.run_count % self.page_count}.md").open("a") as page:
            page.write(f"Change {self.run_count}.\n")
        self.sandbox.run_git("add", "docs", "specs", "CODEOWNERS")
        self.sandbox.run_git("commit", "-qm", "Change a page")
        return f"r{self.run_count}"

    def measure_run(self, label: str) -> list[str]:
        """Time a run up to its gates and its approvals, merge its result, and return its table row."""
        run_id, run_timed = self.change_page(), self.sandbox.run_timed
        self.api.requests.clear()
        self.sandbox.flush_disk_writes()
        start, _ = run_timed(self.executable, "run", "translate", "--id", run_id)
        tasks = json.loads(run_timed(self.executable, "status", run_id, "--json")[1])["tasks"]
        reviewed_count = sum(task["status"] == "waiting" for task_id, task in tasks.items() if "/" in task_id)
        total = start.combine_sequential(run_timed(self.executable, "approve", run_id, "--all")[0])
        self.sandbox.run_git("merge", "-q", f"zoo/{run_id}/result")
        check_equal(len(list(self.sandbox.root.glob("i18n/*/docs/*.md"))), self.page_count * len(LANGUAGES))
        seconds = (start.seconds, total.seconds, total.cpu_seconds)
        return [label, str(len(self.api.requests)), str(reviewed_count), *(f"{value:.2f}" for value in seconds)]

    def measure_median_run(self, label: str) -> list[str]:
        """Return the row of the median run, by the time to completion."""
        rows = [self.measure_run(label) for _ in range(SAMPLE_COUNT)]
        return sorted(rows, key=lambda row: float(row[-2]))[SAMPLE_COUNT // 2]

    def add_runs(self, run_count: int) -> None:
        """Complete and merge runs in this process, which saves their start-up time."""
        for _ in range(run_count):
            run_id = self.change_page()
            with Zoo(self.sandbox.root, environ=self.sandbox.environ) as zoo:
                zoo.sync(zoo.start("translate", run=run_id).run)
                zoo.act(run_id, "approve", all_items=True)
            self.sandbox.run_git("merge", "-q", f"zoo/{run_id}/result")
        self.sandbox.run_git("gc", "-q")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--earlier-runs", type=int, default=1000, help="each takes about a second to create")
    arguments = parser.parse_args()
    executable = install_engine("zoo") / "zoo"
    with Sandbox() as sandbox, FakeMessagesAPI(respond) as api:
        project = TranslationProject(sandbox, api, executable, arguments.pages)
        rows = [project.measure_run("first"), project.measure_median_run("one page changed")]
        import_time = sandbox.run_timed(executable.with_name("python"), "-c", SDK_IMPORT_SCRIPT)[0]
        if arguments.earlier_runs:
            project.add_runs(arguments.earlier_runs)
            rows.append(project.measure_median_run(f"the same, after {arguments.earlier_runs:,} more runs"))
    print(format_table(["run", "model calls", "files to review", "to the gates, s", "completed, s", "CPU, s"], rows))
    print(f"Each run spends {import_time.seconds:.2f} s on starting Python and importing the anthropic SDK.")


if __name__ == "__main__":
    main()
