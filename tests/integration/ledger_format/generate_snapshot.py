"""Generate a snapshot of runs in the current ledger format, which together contain every event type.

    python -m tests.integration.ledger_format.generate_snapshot

Run this script after incrementing `LEDGER_FORMAT_VERSION`. Never modify the files of a released format.
"""

import json
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

from gitflow_zoo.api import Zoo
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.trigger_event import TriggerEvent
from tests.fakes.github import FakeGitHub
from tests.fakes.messages_api import (
    FakeMessagesAPI,
    make_model_response,
    make_report_call,
    make_tool_call,
    make_write_call,
)
from tests.integration.ledger_format.stored_schema import require_unreleased_format
from tests.support.project import BOB, CAROL, ProjectDriver
from tests.support.triggered_runs import start_triggered_run, supersede_run

SNAPSHOT_DIRECTORY = Path(__file__).parent
LOCAL_RUN_SPEC = """
budget: {usd: 5}
params:
  topic: {type: string, default: owls}
artifacts: {outline: outline.md, part: "parts/{{ key }}.txt", book: book.txt, cover: cover.txt, extra: extra.txt}
roles:
  writer: {kind: agent, capabilities: [file_read, file_write]}
  critic: {kind: agent, capabilities: [file_read]}
  editors: {kind: human, members: [alice@example.com, bob@example.com]}
  seniors: {kind: human, members: [carol@example.com]}
gates:
  review: {approver: editors, quorum: 2, lock: true}
  hurried: {approver: editors, timeout: 1ms, on_timeout: escalate, escalate_to: seniors}
  judged: {approver: critic, on_deny: skip}
stages:
  outline: {role: writer, prompt: "Outline {{ params.topic }}.", outputs: [outline]}
  parts: {foreach: "['a', 'b']", run: echo "$ZOO_KEY" >"$ZOO_OUTPUT_PART", inputs: [outline], outputs: [part]}
  book: {run: cat $ZOO_INPUT_PART "$ZOO_REVIEW_NOTES" >book.txt, inputs: [part], outputs: [book], gate: review}
  extra: {run: echo extra >extra.txt, outputs: [extra], gate: judged}
  looped: {run: test -s "$ZOO_REVIEW_NOTES", loop: {max: 2}}
  flaky: {run: test -e "$HOME/tried" || ! touch "$HOME/tried", retries: 1, backoff: 1ms}
  never: {run: "true", when: "false"}
  send: {run: test -e "$HOME/sent" || kill -9 $PPID, depends_on: [book], once: true, sandbox: none}
  cover: {run: echo "round $ZOO_ROUND" >cover.txt, depends_on: [send], inputs: [], outputs: [cover], gate: hurried}
"""
AGENT_CATALOG = """
agents:
  mute: {command: "true", capabilities: [file_read]}
  claude: {model: claude-haiku-5-5, capabilities: [file_read, file_write]}
"""
GITHUB_RUN_SPEC = """
pace: step
artifacts: {draft: draft.txt}
roles: {owners: {kind: human, members: codeowners}}
gates: {review: {approver: owners, quorum: 2}}
stages:
  first: {run: "true"}
  draft: {run: echo draft >draft.txt, depends_on: [first], outputs: [draft], gate: review}
"""
ASKING_RUN_SPEC = """
artifacts: {text: letter.txt}
roles: {writer: {kind: agent}}
stages:
  write: {role: writer, prompt: Write a letter., outputs: [text]}
"""
CACHED_RUN_SPEC = """
artifacts: {page: page.txt}
gates: {review: {}}
stages:
  write: {run: echo page >page.txt, outputs: [page], gate: review, cache: true}
  compare: {run: "true", when: previous_run is not none}
"""
DELIVERED_RUN_SPEC = """
artifacts: {code: ./}
gates: {timed: {timeout: 1h, on_timeout: approve}}
stages:
  write: {run: echo "round $ZOO_ROUND" >new.txt, outputs: [code], gate: timed}
"""


def create_local_run(project):
    """Create the run `local` and leave it waiting at a gate, so that a later version can complete it."""
    # A command agent's prompt names a temporary directory.
    project.write_files({"zoo.yml": AGENT_CATALOG + "transcripts: none\n"})

    def build_outline_response(_request):
        return make_model_response(make_write_call("outline", "# Owls\n"), make_report_call("An outline."))

    with FakeMessagesAPI(build_outline_response) as fake_model:
        project.write_spec(LOCAL_RUN_SPEC)
        with Zoo(project.root, environ=project.build_environ() | fake_model.environ) as zoo:
            zoo.start("flow", run="local")
        project.run_cli("sync", "local", expected_exit_code=2)  # Fails because the API key is not set.
        project.environ |= fake_model.environ
        project.sync_run("local")
    project.send_command("deny", "extra", "Not needed.", run="local")
    project.commit_files({"outline.md": "# Owls, by hand\n"}, branch="zoo/local/main")
    project.sync_run("local")
    project.send_command("reject", "book", "Say more.", run="local")
    project.commit_files({"book.txt": "An edited book.\n"}, branch="zoo/local/gate/book")
    project.merge_gate_branch("zoo/local/gate/book", "--no-ff", run="local")
    project.sync_run("local")
    project.run_cli("approve", "local", "book", "-m", "Good.", by=BOB, expected_exit_code=-9)
    project.sync_run("local")
    project.run_cli("resolve", "local", "send", "--retry", expected_exit_code=-9)
    project.sync_run("local")
    project.send_command("resolve", "send", outcome="done", run="local")
    project.sync_run("local")
    project.send_command("approve", "cover", run="local", by=CAROL)
    revised_spec = LOCAL_RUN_SPEC.replace("usd: 5", "usd: 6")
    project.write_spec(revised_spec.replace("timeout: 1ms, on_timeout: escalate, escalate_to: seniors", ""))
    project.send_command("rerun", "cover", "Another cover.", run="local", spec="flow")


def create_delivered_run(project):
    """Create the run `delivered`, then update its base and reject its delivery."""
    project.run_spec(DELIVERED_RUN_SPEC, run="delivered", name="code")
    project.clock.skew = timedelta(hours=2)
    project.sync_run("delivered")  # Adjusts the gate's timer.
    project.clock.skew = timedelta()
    project.send_command("approve", run="delivered")
    project.commit_files({"other.txt": "A change on the base branch.\n"})
    project.send_command("update", run="delivered")
    project.send_command("reject", text="Again.", run="delivered")
    project.send_command("approve", run="delivered")


def create_superseded_run(project):
    """Create the run `superseded`, which a push moves to a new base while it waits at its gate."""
    project.write_spec(DELIVERED_RUN_SPEC, "code")
    start_triggered_run(project, TriggerEvent(type="push", actor="alice"), run="superseded", name="code")
    commit = project.commit_files({"pushed.txt": "A later push.\n"})
    supersede_run(project, commit, ["pushed.txt"], run="superseded")
    project.sync_run("superseded")
    project.send_command("approve", run="superseded")


def create_reusing_runs(project):
    """Create the run `cached`, and the run `reusing`, which reuses its result."""
    for run_id in ("cached", "reusing"):
        if project.run_spec(CACHED_RUN_SPEC, run=run_id, name="cached").gates:
            project.send_command("approve", run=run_id)


def create_asking_run(project):
    """Create the run `asking`, whose agent writes a draft and asks a question."""
    project.write_files({"zoo.yml": AGENT_CATALOG})
    question = make_model_response(make_write_call("text", "Dear\n"), make_tool_call("ask_user", question="To whom?"))
    with FakeMessagesAPI([question, make_model_response(make_write_call("text", "Dear Bob\n"))]) as fake_model:
        project.environ |= fake_model.environ
        project.run_spec(ASKING_RUN_SPEC, run="asking", name="letter")
        project.send_command("answer", text="To Bob.", run="asking")


def record_failed_sync(project, fake_github):
    """Make one sync of the run `shared` fail. The next one records the recovery."""
    fake_github.fail_requests("GET .*/pulls", 403, "Forbidden")
    project.run_cli("sync", "shared", expected_exit_code=2)


def create_github_run(project, fake_github):
    """Create and cancel the run `shared` on `fake_github`, then fetch its branches into `project`."""
    fake_github.organization.teams["editors"] = ["bob", "carol"]
    project.commit_files({"CODEOWNERS": "* @acme/editors\n"})
    project.push_to_github(fake_github, "alice")
    project.run_spec(GITHUB_RUN_SPEC, run="shared", name="steps", github=True)
    project.send_command("continue", run="shared")
    pull = fake_github.get_pull("zoo/shared/gate/draft")
    record_failed_sync(project, fake_github)
    review = fake_github.bob.approve_pull(pull, "Fine.")
    project.sync_run("shared")
    fake_github.alice.dismiss_review(review)
    fake_github.bob.post_comment(pull, "/zoo dance")
    project.sync_run("shared")
    project.send_command("cancel", run="shared")
    project.run_git("fetch", "-q", "origin", "refs/heads/zoo/shared/*:refs/heads/zoo/shared/*")


def main():
    require_unreleased_format()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        FakeGitHub(Path(temporary_directory, "github")) as fake_github,
    ):
        project = ProjectDriver(Path(temporary_directory))
        create_local_run(project)
        create_delivered_run(project)
        create_superseded_run(project)
        create_reusing_runs(project)
        create_asking_run(project)
        create_github_run(project, fake_github)
        export_command = ["git", "fast-export", "--branches"]
        environ = project.build_environ()
        snapshot = subprocess.run(export_command, cwd=project.root, env=environ, capture_output=True, check=True).stdout
        assert temporary_directory.encode() not in snapshot
        (SNAPSHOT_DIRECTORY / f"format-{ev.LEDGER_FORMAT_VERSION}.fast-export").write_bytes(snapshot)
        expected_reports = {
            run_id: project.get_status_report(run_id)
            for run_id in ("local", "delivered", "superseded", "cached", "reusing", "asking", "shared")
        }
        reports_path = SNAPSHOT_DIRECTORY / f"format-{ev.LEDGER_FORMAT_VERSION}.json"
        reports_path.write_text(json.dumps(expected_reports, indent=2, default=str) + "\n")


if __name__ == "__main__":
    main()
