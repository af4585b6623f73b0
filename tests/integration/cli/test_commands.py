"""Tests the `zoo` commands in-process: their output, exit codes and effects on a run."""

import json
import re
import shlex
import subprocess

import pytest

FAILING_SPEC = {"stages": {"a": {"run": 'echo "why not"; test "$ZOO_ROUND" = 2'}}}


def get_suggested_arguments(result, command_name):
    """Return the arguments of the first `zoo COMMAND_NAME` command in `result.stdout`."""
    return shlex.split(re.search(rf"^  zoo ({command_name} .*)", result.stdout, re.M)[1], comments=True)


def test_suggested_commands_complete_run(cli_runner):
    run_result = cli_runner("run", "flow", "-p", "topic=a=b")
    assert "writing on a=b" in run_result.stderr
    assert "writing on" not in run_result.stdout
    assert "\x1b" not in run_result.stdout + run_result.stderr
    assert "+round 1" in cli_runner(*get_suggested_arguments(run_result, "diff")).stdout
    reject_result = cli_runner(*get_suggested_arguments(run_result, "reject"))
    assert "-round 1\n+round 2" in cli_runner(*get_suggested_arguments(reject_result, "diff")).stdout
    approve_result = cli_runner(*get_suggested_arguments(reject_result, "approve"))
    assert cli_runner(*get_suggested_arguments(approve_result, "show")).stdout.startswith("# a=b\nround 2\n")
    assert cli_runner(*get_suggested_arguments(approve_result, "export")).stdout == "out/notes.md\n"
    (run_summary,) = json.loads(cli_runner("list", "--json").stdout)
    assert (run_summary["spec"], run_summary["status"]) == ("flow", "completed")
    assert "agree" in cli_runner("verify", run_summary["id"]).stdout
    assert cli_runner("gc").stdout == f"zoo/{run_summary['id']}/gate/draft\n"


def test_suggested_git_commands_approve_gate(cli_runner, project):
    command_line = re.search(r"^  (git .*)", cli_runner("run", "flow", "--id", "r1").stdout, re.M)[1]
    subprocess.run(command_line, shell=True, env=project.build_environ(), check=True, capture_output=True)
    assert project.get_status_report()["status"] == "completed"
    assert project.run_git("branch", "--show-current") == "main"


def test_reject_collects_notes_from_options_files_and_line_comments(cli_runner, project):
    cli_runner("run", "flow", "--id", "r1")
    project.write_files({"note.txt": "\ufeff第一\r\nsecond\r\n"})
    cli_runner(
        "reject",
        "r1",
        "-m",
        "one",
        "-F",
        "note.txt",
        "--comment",
        "./notes.md:1-2:at 12:30: why?",
        "-c",
        "notes.md:2:b",
    )
    notes = [(note.text, note.path, note.start_line, note.line) for note in project.read_state().tasks["draft"].notes]
    assert notes == [
        ("one\n\n第一\nsecond", None, None, None),
        ("at 12:30: why?", "notes.md", 1, 2),
        ("b", "notes.md", None, 2),
    ]


def test_log_shows_reviewer_message_and_approved_content(cli_runner, project):
    cli_runner("run", "flow", "--id", "r1")
    cli_runner("approve", "r1", "-m", "Fine \x1b[2Jby me.")
    blob_prefix = project.run_git("rev-parse", "zoo/r1/main:notes.md")[:12]
    decision_pattern = (
        r"\d\d:\d\d:\d\dZ  alice@example.com approved draft by command\n"
        rf" +> Fine by me.\n +output {blob_prefix} notes.md"
    )
    assert re.search(decision_pattern, cli_runner("log", "r1").stdout)
    events = [json.loads(json_line) for json_line in cli_runner("log", "r1", "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert all(event["type"] and event["time"] for event in events)
    later_output = cli_runner("log", "r1", "--json", "--after", "3", "--follow").stdout
    assert [json.loads(json_line) for json_line in later_output.splitlines()] == events[3:]


def test_failed_run_exits_with_1_and_status_command_with_0(cli_runner, project):
    project.write_spec(FAILING_SPEC)
    run_result = cli_runner("run", "flow", "--id", "r1", expected_exit_code=1)
    assert "│ why not" in run_result.stdout
    assert json.loads(cli_runner("status", "r1", "--json").stdout)["status"] == "failed"
    assert cli_runner("status", "r1").stdout == cli_runner("status", "r1", "--all").stdout
    assert ":::failed" in cli_runner("graph", "r1").stdout
    assert "completed" in cli_runner(*get_suggested_arguments(run_result, "rerun")).stdout


def test_continue_deny_and_cancel_control_run(cli_runner, project):
    project.write_spec({"pace": "step", "stages": {name: {"run": "true"} for name in "abc"}}, "steps")
    continue_result = cli_runner(*get_suggested_arguments(cli_runner("run", "steps", "--id", "r1"), "continue"))
    assert "Paused before c." in continue_result.stdout
    assert "cancelled" in cli_runner("cancel", "r1").stdout
    deny_arguments = get_suggested_arguments(cli_runner("run", "flow"), "deny")
    assert "denied by alice@example.com" in cli_runner(*deny_arguments, expected_exit_code=1).stdout


def test_user_can_submit_and_edit_artifact(cli_runner, project):
    stages = {"ask": {"role": "me", "prompt": "Say why.", "outputs": ["why"]}}
    project.write_spec({"artifacts": {"why": "a/why.md"}, "roles": {"me": {"kind": "human"}}, "stages": stages})
    run_result = cli_runner("run", "flow", "--id", "r1")
    assert "Say why." in run_result.stdout
    project.write_files({"why.md": "Because.\n"})
    cli_runner(*get_suggested_arguments(run_result, "submit"))
    assert "nothing was changed" in cli_runner("edit", "r1", "why", GIT_EDITOR="false", expected_exit_code=2).stderr
    cli_runner("edit", "r1", "why", GIT_EDITOR="echo 'And so.' >>")
    assert project.read_file("a/why.md") == "Because.\nAnd so.\n"


def test_sync_of_all_runs_continues_after_corrupt_ledger(cli_runner, project):
    with project.open_zoo() as zoo:
        for run_id in ("r1", "r2", "r3"):
            zoo.start("flow", run=run_id)
    message = project.run_git("log", "-1", "--format=%B", "zoo/r2/ledger")
    duplicate_commit = project.run_git("commit-tree", "-p", "zoo/r2/ledger", "-m", message, "zoo/r2/ledger^{tree}")
    project.run_git("update-ref", "refs/heads/zoo/r2/ledger", duplicate_commit)
    assert "error: r2: " in cli_runner("sync", expected_exit_code=2).stderr
    assert [project.get_status_report(run_id)["status"] for run_id in ("r1", "r3")] == ["waiting_gate"] * 2
    assert "corrupt" in cli_runner("verify", "r2", expected_exit_code=1).stdout


def test_dry_run_prints_plan_and_writes_nothing(cli_runner, project):
    project.write_spec(
        """
        params: {topic: {type: string}}
        artifacts: {notes: notes.md}
        roles: {writer: {kind: agent}}
        gates: {review: {quorum: 2}}
        stages:
          send: {inputs: [notes], depends_on: [draft], run: mail}
          draft: {role: writer, prompt: "On {{ params.topic }}.", outputs: [notes], gate: review}
        """
    )
    snapshot_before = project.dump_refs(), project.run_git("count-objects")
    stdout = cli_runner("run", "flow", "--dry-run", "-p", "topic=owls").stdout
    assert re.search(r"writer +claude.*1\. draft.*2 must approve.*On owls\..*2\. send.*ANTHROPIC_API_KEY", stdout, re.S)
    assert (project.dump_refs(), project.run_git("count-objects")) == snapshot_before


def test_check_reports_every_spec_and_emits_annotations_in_actions(cli_runner, project):
    project.write_spec("stages:\n  a: {rnu: x}\n", "bad")
    project.write_spec(
        {
            "roles": {"r": {"kind": "agent", "capabilities": ["web_fetch"]}},
            "stages": {"a": {"role": "r", "prompt": "x"}},
        },
        "fetch",
    )
    result = cli_runner("check", expected_exit_code=2)
    assert "specs/flow.yml: ok" in result.stdout
    assert re.search(r"^specs/bad.yml:2:7: .*did you mean 'run'", result.stderr, re.M)
    assert "specs/fetch.yml: no agent can fill the role 'r'" in result.stderr
    actions_result = cli_runner("check", "bad", expected_exit_code=2, GITHUB_ACTIONS="true")
    assert "\n::error file=specs/bad.yml,line=2,col=7::" in actions_result.stderr
    project.write_files({"zoo.yml": "agnets: {}"})
    assert "zoo.yml:1:1: " in cli_runner("check", "flow", expected_exit_code=2).stderr


def test_check_warns_about_outdated_workflows_and_passes(cli_runner, project):
    cli_runner("init", "--source", "acme/zoo@v1")
    assert cli_runner("check").stderr == ""
    project.write_spec(FAILING_SPEC, "new")
    assert re.search(r"warning: .github/workflows/\S*new\S* .*zoo init", cli_runner("check").stderr)


def test_schemas_graph_and_version_are_printed(cli_runner):
    assert "stages" in json.loads(cli_runner("schema").stdout)["properties"]
    assert "agents" in json.loads(cli_runner("schema", "catalog").stdout)["properties"]
    assert cli_runner("graph", "flow").stdout.startswith('flowchart TD\n  s0["draft')
    assert re.fullmatch(r"zoo \d+\.\d+\S*\n", cli_runner("--version").stdout)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("aprove r1", "Did you mean 'approve'?"),
        ("status r1", "There is no run r1"),
        ("graph nothing", "nothing"),
        ("run flow -p topic", "NAME=VALUE"),
        ("run flow -p topic=a -p topic=b", "given twice"),
        ("run flow -p topic=\udcff", "not valid UTF-8"),
        ("run flow --id R/1", "not a run id"),
        ("reject r1 -c notes.md:x", "PATH:LINE:TEXT"),
        ("reject r1 -c notes.md:3-2:x", "put the lower first"),
        ("reject r1 -F .git/index", "is binary"),
        ("reject r1 -F /dev/null", "/dev/null is empty"),
        ("reject r1 --message=", "-m is empty"),
        ("resolve r1 a --done --fail", "exactly one"),
        ("continue r1 --budget nan", "above 0"),
        ("gc --older-than soon", "not a duration"),
    ],
)
def test_invalid_input_is_rejected_without_changing_refs(cli_runner, project, command_line, expected_message):
    snapshot_before = project.dump_refs()
    result = cli_runner(*command_line.split(), expected_exit_code=2)
    assert expected_message in result.stderr
    assert (result.stdout, project.dump_refs()) == ("", snapshot_before)


def test_shell_completion_lists_commands_specs_runs_and_tasks(cli_runner):
    def get_completions(command_line):
        completion_environ = {"COMP_WORDS": command_line, "COMP_CWORD": str(command_line.count(" "))}
        rows = cli_runner(_ZOO_COMPLETE="bash_complete", **completion_environ).stdout.split()
        return [row.partition(",")[2] for row in rows]

    cli_runner("run", "flow", "--id", "r1")
    assert get_completions("zoo re") == ["reject", "rerun", "resolve"]
    assert get_completions("zoo run f") == ["flow"]
    assert get_completions("zoo approve ") == ["r1"]
    assert get_completions("zoo approve r1 ") == ["draft"]
    assert get_completions("zoo show r1 n") == ["notes"]
    assert get_completions("zoo approve gone ") == []
    assert "_ZOO_COMPLETE=zsh_complete" in cli_runner("completion", "zsh").stdout


def test_run_in_actions_writes_step_summary(cli_runner, project):
    summary_path = project.home / "summary.md"
    cli_runner("run", "flow", "--id", "r1", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(summary_path))
    expected_fragments = ("waiting for a person", "```mermaid", "`zoo approve r1 draft`")
    assert all(fragment in summary_path.read_text() for fragment in expected_fragments)


def test_outside_repository_check_succeeds_and_run_fails(cli_runner, project, monkeypatch):
    monkeypatch.chdir(project.home)
    assert "repo/specs/flow.yml: ok" in cli_runner("check", "repo/specs/flow.yml").stdout
    assert "repository" in cli_runner("run", "repo/specs/flow.yml", expected_exit_code=2).stderr
