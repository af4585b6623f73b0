"""Tests for `zoo fork`."""

import subprocess
from pathlib import Path

import pytest

from gitflow_zoo.errors import Refused
from tests.support.code_project import CodeProject, build_code_spec, render_code
from tests.support.hosted_project import HostedProject
from tests.support.pages_project import PAGE_A, PagesProject
from tests.support.project import get_task_statuses

RELEASE_SPEC = r"""
params: {tone: {type: string, default: dry}}
artifacts: {outline: "{{ run.id }}/outline.md", notes: notes.md}
roles: {editor: {kind: human, members: [alice@example.com]}}
gates: {review: {approver: editor}}
stages:
  plan: {run: 'echo plan >>"$HOME/trace"; echo outline >"$ZOO_OUTPUT_OUTLINE"', outputs: [outline], gate: review}
  write:
    run: echo write >>"$HOME/trace"; { cat "$ZOO_INPUT_OUTLINE"; echo "$ZOO_PARAM_TONE"; } >notes.md
    inputs: [outline]
    outputs: [notes]
    gate: review
  publish: {run: 'echo publish >>"$HOME/trace"', inputs: [notes], once: true}
  announce: {post: comment, inputs: notes}
"""
PAGES_SPEC = r"""
artifacts: {draft: "drafts/{{ key }}.md", page: "pages/{{ key }}.md"}
roles: {writer: agent}
stages:
  draft: {role: writer, prompt: Write., foreach: "['a', 'b']", outputs: [draft]}
  format: {run: 'cp "$ZOO_INPUT_DRAFT" "$ZOO_OUTPUT_PAGE"', foreach: "['a', 'b']", inputs: [draft], outputs: [page]}
"""
CATALOG = """
agents:
  first: {command: 'echo first >"$ZOO_OUTPUT_DRAFT"', sandbox: process}
  second: {command: 'echo second >"$ZOO_OUTPUT_DRAFT"', sandbox: process}
"""


def fork_run(project, from_task, params=None, *, run="r1", fork_id="f1", **options):
    with project.open_zoo() as zoo:
        zoo.fork(run, from_task, params or {}, fork_id=fork_id, **options)
        return zoo.sync(fork_id)


def list_run_refs(project, run_id):
    return [line for line in project.dump_refs().splitlines() if f"/zoo/{run_id}/" in line]


@pytest.fixture
def release_project(project):
    """A project in which run r1 has completed, with an edit of the outline."""
    project.run_spec(RELEASE_SPEC)
    project.commit_files({"r1/outline.md": "edited\n"}, branch="zoo/r1/gate/plan")
    project.send_command("approve")
    assert project.send_command("approve").status == "completed"
    return project


def test_fork_keeps_edited_result_and_its_denial_leaves_source_unchanged(release_project):
    project, source_refs = release_project, list_run_refs(release_project, "r1")
    output = project.run_cli("fork", "r1", "--from", "write", "--id", "f1", "-p", "tone=warm").stdout
    assert "fork of r1 from write" in output
    assert project.read_file("notes.md", "zoo/f1/gate/write") == "edited\nwarm\n"
    assert project.read_file("f1/outline.md", "zoo/f1/main") == "edited\n"
    assert project.get_status_report("f1")["tasks"]["plan"]["reused_from"] == "r1"
    assert project.send_command("deny", run="f1").status == "failed"
    assert project.trace == ["plan", "write", "publish", "write"]
    assert list_run_refs(project, "r1") == source_refs
    assert project.verify_run("f1") == []


def test_once_and_post_tasks_run_only_when_named(release_project):
    fork_run(release_project, "write")
    state = release_project.send_command("approve", run="f1")
    assert get_task_statuses(state) == {"plan": "done", "write": "done", "publish": "skipped", "announce": "skipped"}
    assert release_project.trace.count("publish") == 1
    release_project.send_command("rerun", "publish", run="f1")
    fork_run(release_project, "publish", run="f1", fork_id="f2")
    assert release_project.trace.count("publish") == 3
    assert release_project.verify_run("f2") == []


def test_gc_keeps_source_until_fork_is_removed_and_verify_needs_it(release_project):
    project = release_project
    fork_run(project, "write")
    with project.open_zoo() as zoo:
        zoo.gc(older_than=0, force=True)
        assert zoo.verify("f1") == []
    ledger_tip = project.run_git("rev-parse", "zoo/r1/ledger")
    project.run_git("branch", "-D", "zoo/r1/ledger")
    assert "run r1 does not exist" in project.verify_run("f1")[0]
    project.run_git("branch", "zoo/r1/ledger", ledger_tip)
    project.send_command("cancel", run="f1")
    with project.open_zoo() as zoo:
        zoo.gc(older_than=0, force=True)
        assert zoo.runs() == []


def test_result_under_other_gate_rules_is_reviewed_again(release_project):
    release_project.write_spec(RELEASE_SPEC.replace("approver: editor", "approver: editor, lock: true"))
    state = fork_run(release_project, "write", spec="flow")
    assert (state.tasks["plan"].status, state.tasks["plan"].reused_from) == ("waiting", "r1")


def test_fork_from_item_uses_other_agent_only_for_that_item(project):
    project.write_files({"zoo.yml": CATALOG})
    project.run_spec(PAGES_SPEC.replace("outputs: [page]", "outputs: [page], sandbox: process"))
    state = fork_run(project, "draft/b", agents={"writer": "second"})
    assert [task.id for task in state.tasks if task.reused_from] == ["draft/a", "format/a"]
    assert [project.read_file(f"pages/{key}.md", "zoo/f1/main") for key in "ab"] == ["first\n", "second\n"]
    project.send_command("rerun", "draft/a", run="f1", spec="flow")
    assert project.read_file("pages/a.md", "zoo/f1/main") == "second\n"


def test_fork_of_hosted_run_is_decided_locally_and_writes_nothing_to_forge(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, engine_login="alice")
    spec = RELEASE_SPEC.replace("alice@example.com", "alice").replace("post: comment", "run: 'true'")
    project.run_spec(spec)
    project.send_command("approve", by="alice")
    clone = project.create_clone("shallow", "--depth=1", source=f"file://{fake_github.path}")
    remote_refs = clone.run_git("ls-remote", "origin")
    fork_run(clone, "write")
    assert clone.send_command("approve", run="f1").status == "completed"
    assert clone.verify_run("f1") == []
    assert clone.run_git("ls-remote", "origin") == remote_refs


def test_fork_of_cached_run_executes_named_task_and_keeps_earlier_correction(project):
    pages = PagesProject(project)
    pages.deliver_first_run()
    pages.change_base({"docs/b.md": None, "docs/c.md": "c\n"})
    pages.start_run()
    pages.decide()
    cache_refs = list_run_refs(project, "cache.d")
    fork_run(project, "render/c", run="r2")
    assert project.send_command("approve", run="f1").status == "completed"
    assert project.trace == ["c", "c"]
    assert project.read_file(PAGE_A, "zoo/f1/main") == render_code(line5="corrected")
    assert project.run_git("diff", "zoo/r2/main", "zoo/f1/main") == ""
    assert list_run_refs(project, "cache.d") == cache_refs
    assert project.verify_run("f1") == []


def test_approval_that_was_carried_over_base_update_is_kept(project):
    CodeProject(project).run_spec(build_code_spec(stages={"check": {"run": "true", "inputs": ["code"]}}))
    project.send_command("approve")
    project.commit_files({"code.txt": render_code(line20="main")})
    project.send_command("update")
    assert fork_run(project, "check").status == "completed"
    assert project.read_file("code.txt", "zoo/f1/main") == render_code(line2="run", line20="main")
    assert project.verify_run("f1") == []


def test_fork_repeats_neither_allowed_failure_nor_once_task_and_reads_edited_input(project):
    project.commit_files({"brief.md": "committed\n"})
    spec = """
    artifacts: {brief: brief.md, ticket: ticket.txt, report: report.md}
    stages:
      probe: {run: 'echo probe >>"$HOME/trace"; false', allow_failure: true}
      build: {run: 'true'}
      reserve: {run: 'echo reserve >>"$HOME/trace"; echo 7 >ticket.txt', depends_on: build, outputs: ticket, once: true}
      report: {run: cat brief.md ticket.txt >report.md, inputs: [brief, ticket], outputs: report}
    """
    project.run_spec(spec)
    project.commit_files({"brief.md": "edited\n"}, branch="zoo/r1/main")
    project.sync_run()
    assert fork_run(project, "build").status == "completed"
    assert sorted(project.trace) == ["probe", "reserve"]
    assert project.read_file("report.md", "zoo/f1/main") == "edited\n7\n"
    assert project.verify_run("f1") == []


def test_run_in_ledger_format_1_is_forked(project):
    snapshot = (Path(__file__).parents[1] / "ledger_format/format-1.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet", "--force"], cwd=project.root, input=snapshot, check=True)
    state = fork_run(project, "book", run="local")
    assert state.tasks["outline"].reused_from == "local"
    assert (state.tasks["book"].round, state.tasks["book"].reused_from) == (1, None)
    assert project.verify_run("f1") == []


def test_invalid_fork_creates_no_run(project):
    project.run_spec("stages: {build: {run: 'true'}}")
    refs = project.dump_refs()
    for from_task, options, expected_message in [
        ("biuld", {}, "Did you mean build"),
        ("build", {"fork_id": "r1"}, "exists already"),
        ("build", {"agents": {"writer": "claude"}}, "no agent role"),
    ]:
        with pytest.raises(Refused, match=expected_message):
            fork_run(project, from_task, **options)
    assert project.dump_refs() == refs
