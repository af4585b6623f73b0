"""Tests `zoo list` and `zoo stats`: what each run waits for, and the totals by spec, stage and model."""

import json
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from gitflow_zoo.core.experiments import ForkSource
from gitflow_zoo.core.overview.record import build_overview_record
from gitflow_zoo.core.overview.statistics import aggregate_statistics
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.ref_files import list_refs_by_name
from gitflow_zoo.storage import ledger
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject
from tests.support.pages_project import PagesProject, build_pages_spec
from tests.support.project import ALICE, BOB, CAROL, wait_until

HOUR_SECONDS = 3600
METERED_SPEC = """
artifacts: {page: "pages/{{ key }}.md"}
gates: {review: {}}
stages:
  write:
    foreach: [a, b]
    outputs: [page]
    gate: review
    run: |
      echo "$ZOO_ROUND" > "$ZOO_OUTPUT_PAGE"
      echo "{\\"usd\\": 0.25, \\"model\\": \\"model-$ZOO_KEY\\"}" > "$ZOO_USAGE"
"""


def list_waits(project, by=ALICE, **filters):
    """Return the kind and task of each wait, by run id."""
    with project.open_zoo(by) as zoo:
        return {run.id: [(wait.kind, wait.task) for wait in run.waiting_for] for run in zoo.list_runs(**filters)}


def get_totals(row):
    hour_count = round(row.waited_seconds / HOUR_SECONDS)
    return row.runs, row.rounds, row.first_round_approvals, row.reviewed, hour_count, row.cost_usd


def test_statistics_sum_rounds_first_decisions_waits_and_cost(project):
    project.run_spec(METERED_SPEC)
    project.clock.advance(hours=2)
    project.send_command("reject", "write/a", "Again.")
    project.clock.advance(hours=3)
    project.send_command("approve")
    project.run_spec(run="r2")
    project.clock.advance(hours=1)
    with project.open_zoo() as zoo:
        statistics, recent_statistics = zoo.compute_statistics(), zoo.compute_statistics(since_seconds=2 * HOUR_SECONDS)
        assert {run.id: run.cost_usd for run in zoo.list_runs()} == {"r1": 0.75, "r2": 0.5}
    assert list(map(get_totals, statistics.specs + statistics.stages)) == [(2, 5, 1, 2, 6, 1.25)] * 2
    assert {row.model: get_totals(row) for row in statistics.models} == {
        "model-a": (2, 3, 0, 1, 6, 0.75),
        "model-b": (2, 2, 1, 1, 0, 0.5),
    }
    assert list(map(get_totals, recent_statistics.specs)) == [(1, 2, 0, 0, 1, 0.5)]
    assert "1 of 2 (50%)" in project.run_cli("stats").stdout
    assert json.loads(project.run_cli("stats", "--json").stdout)["specs"][0]["cost_usd"] == 1.25
    assert "not a duration" in project.run_cli("stats", "--since", "May", expected_exit_code=2).stderr


def test_statistics_omit_experiments_and_approvals_by_timeout(project):
    project.run_spec(build_gated_spec(timeout="1h", on_timeout="approve"))
    project.clock.advance(hours=2)
    state = project.sync_run()
    record = build_overview_record(state)
    state.start_event = replace(state.start_event, forked_from=ForkSource(run="r0", task="draft", last_seq=1))
    runs = [("flow", record), ("flow", build_overview_record(state))]
    assert list(map(get_totals, aggregate_statistics(runs, None, project.clock.now()).specs)) == [(1, 2, 0, 0, 2, 0)]


def test_reused_task_adds_no_round_decision_or_wait(project):
    pages = PagesProject(project)
    pages.deliver_first_run()
    pages.change_base({"docs/b.md": "Changed.\n"})
    # The second run redoes one page. The third reuses both, but its gate has other rules.
    for spec in (None, build_pages_spec(gate={"approver": "editor"}, roles={"editor": {"kind": "human"}})):
        assert pages.start_run(spec).status == "waiting_gate"
        project.clock.advance(hours=1)
        pages.decide()
    with project.open_zoo() as zoo:
        (row,) = zoo.compute_statistics().stages
    assert (get_totals(row), row.reused) == ((3, 3, 3, 3, 1, 0), 3)


def test_mine_selects_pending_voters_and_owner_of_paused_run(project):
    project.run_spec(build_gated_spec([ALICE, BOB], quorum=2), run="gated")
    project.send_command("approve", run="gated")
    project.run_spec({"pace": "step", "stages": {name: {"run": "true"} for name in "ab"}}, run="paused")
    project.run_spec({"stages": {"a": {"run": "false"}}}, run="failed")
    gate_waits, pause_waits = {"gated": [("review", "draft")]}, {"paused": [("paused", None)]}
    assert list_waits(project, waiting=True) == gate_waits | pause_waits
    assert [list_waits(project, by, mine=True) for by in (ALICE, BOB.upper(), CAROL)] == [pause_waits, gate_waits, {}]
    assert f"review of draft by {BOB}" in project.run_cli("list", "--mine", by=BOB).stdout


def test_local_delivery_waits_until_it_is_merged_squashed_or_deleted(project):
    run_ids = "merged", "squashed", "deleted", "open"
    for run_id in run_ids:
        stage = {"run": f"echo text > {run_id}.md", "outputs": ["text"]}
        project.run_spec({"artifacts": {"text": f"{run_id}.md"}, "stages": {"write": stage}}, run=run_id)
    assert list_waits(project, waiting=True) == {run_id: [("delivery", None)] for run_id in run_ids}
    project.run_git("merge", "-q", "zoo/merged/result")
    project.run_git("merge", "-q", "--squash", "zoo/squashed/result")
    project.run_git("commit", "-qm", "Squash")
    project.run_git("branch", "-qD", "zoo/deleted/result")
    assert list(list_waits(project, waiting=True)) == ["open"]
    assert list(list_waits(project.create_clone(), waiting=True)) == ["open"]


def test_hosted_run_waits_for_login_and_then_for_merge(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github)
    project.run_spec(build_gated_spec(["@Bob"]))
    assert (list_waits(project, "alice", mine=True), list(list_waits(project, "bob", mine=True))) == ({}, ["r1"])
    (run,) = json.loads(project.run_cli("list", "--json", "--no-fetch").stdout)
    pull = fake_github.get_pull(GATE_BRANCH)
    assert run["waiting_for"][0]["url"].endswith(f"/pull/{pull.number}")
    assert "/pull/" not in project.run_git("log", "-1", "--format=%(trailers)", "origin/zoo/r1/ledger")
    with pytest.raises(Refused, match="login cannot be determined"):
        list_waits(project, mine=True)
    fake_github.bob.merge(pull)
    project.sync_run()
    assert list_waits(project, "alice", mine=True) == {"r1": [("delivery", None)]}
    fake_github.bob.merge(fake_github.get_pull("zoo/r1/result"))
    project.sync_run()
    assert list_waits(project, waiting=True) == {}


def test_current_runs_are_read_without_replay(project, monkeypatch):
    project.run_spec(build_gated_spec())
    monkeypatch.delattr(ledger, "read_batches")
    assert list_waits(project) == {"r1": [("review", "draft")]}


def test_format_1_runs_are_replayed_once_and_corrupt_ledger_is_reported(project, monkeypatch):
    snapshot = (Path(__file__).parents[1] / "ledger_format/format-1.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet", "--force"], cwd=project.root, input=snapshot, check=True)
    (project.root / ".git/zoo").mkdir()
    (project.root / ".git/zoo/overview-cache.json").write_text('{"truncated')
    project.run_git("branch", "zoo/broken/ledger", "main")
    result = project.run_cli("stats", "--json")
    assert "Run broken cannot be read" in result.stderr
    assert sum(row["runs"] for row in json.loads(result.stdout)["specs"]) == 2
    project.run_git("branch", "-qD", "zoo/broken/ledger")
    monkeypatch.delattr(ledger, "read_batches")
    assert list_waits(project, waiting=True) == {"local": [("review", "cover")]}


def test_ref_files_are_read_as_git_reads_them(project):
    for branch in ("packed/ledger", "moved/ledger", "deep/gate/ledger", "directory/ledger/part", "hooks.installed"):
        project.run_git("branch", f"zoo/{branch}")
    project.run_git("pack-refs", "--all")
    project.commit_files({"new.md": "New.\n"})
    for branch in ("moved/ledger", "loose/ledger", "loose/main", "directory/ledger/other", "file"):
        project.run_git("branch", "-f", f"zoo/{branch}")
    with project.open_zoo() as zoo:
        repo, prefixes = zoo.store.repo, ledger.RUN_REF_PREFIXES
        assert list_refs_by_name(repo, prefixes, ["ledger"]) == repo.list_refs("refs/heads/zoo/*/ledger")
        project.run_git("symbolic-ref", "refs/heads/zoo/symbolic/ledger", "refs/heads/main")
        assert list_refs_by_name(repo, prefixes, ["ledger"]) == repo.list_refs("refs/heads/zoo/*/ledger")


def test_killed_run_waits_for_its_owner(project):
    project.write_spec({"stages": {"work": {"run": 'echo work >>"$HOME/trace"; sleep 60'}}})
    with project.spawn_cli("run", "flow", "--id", "r1") as process:
        wait_until(lambda: project.trace and project.read_state().has_started_any_task)
        waits_while_running = list_waits(project)
        process.kill()
    assert (waits_while_running, list_waits(project)) == ({"r1": []}, {"r1": [("stopped", None)]})
