"""Tests of when an approval carries to a later run, and of how that is audited and kept."""

import json

import pytest

from tests.support.code_project import render_code
from tests.support.pages_project import PAGE_A, build_pages_spec

CACHE_BRANCH = "zoo/cache.d/local/flow"
APPROVING_AGENT_CATALOG = """
agents:
  judge:
    command: |
      echo %s >>"$HOME/trace"; echo '{"decision": "approve"}'
    sandbox: process
"""


@pytest.mark.parametrize(
    "changes",
    [
        {"gate": {"quorum": 2, "approver": "editors"}, "roles": {"editors": {"kind": "human"}}},
        {"gate": {"approver": "editors"}, "roles": {"editors": {"kind": "human", "members": ["bob@example.com"]}}},
    ],
    ids=["quorum", "members"],
)
def test_other_rules_require_review_of_whole_result_but_no_work(pages, changes):
    pages.deliver_first_run(build_pages_spec(gate={"approver": "editors"}, roles={"editors": {"kind": "human"}}), None)
    assert (pages.start_run(build_pages_spec(**changes)).status, pages.trace) == ("waiting_gate", [])
    assert "+corrected" in pages.list_reviewed_changes()


@pytest.mark.parametrize(
    "first_spec",
    [
        build_pages_spec(render={"gate": None}),
        build_pages_spec(gate={"when": "false"}),
        build_pages_spec(gate={"timeout": "1h", "on_timeout": "approve"}),
    ],
    ids=["no_gate", "condition", "timeout"],
)
def test_unreviewed_result_is_never_reused_as_approved(pages, first_spec):
    pages.start_run(first_spec)
    pages.clock.advance(hours=2)
    assert pages.sync_run("r1").status == "completed"
    state = pages.start_run(first_spec if "timeout" in first_spec["gates"]["review"] else build_pages_spec())
    assert (state.status, pages.trace) == ("waiting_gate", [])


@pytest.mark.parametrize("has_gate_stage", [False, True])
def test_denied_result_is_redone(pages, has_gate_stage):
    gate_stage_keys = {"render": {"gate": None}, "stages": {"check": {"gate": "review", "inputs": ["page"]}}}
    pages.start_run(build_pages_spec(**gate_stage_keys if has_gate_stage else {}))
    pages.decide("deny")
    assert (pages.start_run().status, sorted(pages.trace)) == ("waiting_gate", ["a", "b"])


def test_denial_in_overlapping_run_retracts_approval_of_same_content(pages):
    pages.start_run()
    pages.start_run()
    pages.decide()
    pages.send_command("deny", run="r1")
    assert pages.start_run().status == "waiting_gate"


def test_result_that_is_sent_back_after_its_approval_is_redone(pages):
    pages.deliver_first_run(method=None)
    pages.start_run()
    pages.decide("rerun", "render/a", "It is wrong.")
    pages.decide("cancel")
    assert (pages.start_run().status, pages.trace) == ("waiting_gate", ["a"])
    assert "+corrected" in pages.list_reviewed_changes()


def test_agent_approval_carries_only_for_same_approving_agent(pages):
    spec, traces = build_pages_spec(gate={"approver": "judge"}, roles={"judge": {"kind": "agent"}}), []
    for agent_name in ("first", "first", "second"):
        pages.write_files({"zoo.yml": APPROVING_AGENT_CATALOG % agent_name})
        assert pages.start_run(spec).status == "completed"
        traces.append(sorted(pages.trace))
    assert (traces, pages.verify_run("r2")) == ([["a", "b", "first"], [], ["second"]], [])


def test_fixture_run_neither_reads_nor_writes_cache(pages):
    pages.write_files({"fixtures/unused.txt": "x\n"})
    pages.run_cli("run", "flow", "--id", "trial", "--fixtures", "fixtures")
    pages.send_command("approve", run="trial")
    assert pages.start_run().status == "waiting_gate"
    pages.decide()
    pages.run_cli("run", "flow", "--id", "second-trial", "--fixtures", "fixtures")
    assert pages.read_state("second-trial").status == "waiting_gate"


def replace_outputs_with_source(entries):
    entries[0]["outputs"]["page"][PAGE_A] = entries[0]["generated_outputs"]["page"][PAGE_A]


def exchange_approvals(entries):
    entries[0]["approval"] = entries[1]["approval"]


@pytest.mark.parametrize(
    ("forge_entries", "expected_reason"),
    [
        (replace_outputs_with_source, "run r1 did not approve this version of site/a.txt"),
        (exchange_approvals, "the task had other inputs in run r1"),
        (lambda entries: entries[0]["approval"].update(seq=2), "event 2 of run r1 is not that approval"),
        (lambda entries: entries[0]["approval"].update(run="gone"), "run gone does not exist"),
    ],
    ids=["content", "inputs", "event", "run"],
)
def test_verify_finds_forged_cache_entry_and_it_is_not_merged(pages, forge_entries, expected_reason):
    pages.deliver_first_run(method=None)
    slots = json.loads(pages.read_file("stages/render/index.json", CACHE_BRANCH))
    forge_entries([slot["entries"][0] for slot in slots.values()])
    pages.commit_files({"stages/render/index.json": json.dumps(slots)}, CACHE_BRANCH)
    assert pages.start_run(build_pages_spec(deliver="merge")).delivery.state == "open"
    [violation] = pages.verify_run("r2")
    assert violation.endswith(expected_reason)


def test_carried_approval_allows_automatic_merge(any_pages):
    any_pages.deliver_first_run(method=None)
    assert any_pages.start_run(build_pages_spec(deliver="merge")).delivery.state == "merged"


def test_forge_must_confirm_cited_approval(github_pages, fake_github):
    github_pages.start_run()
    pull = fake_github.get_pull("zoo/r1/gate/render")
    comment = fake_github.bob.post_comment(pull, "/zoo approve")
    github_pages.sync_run("r1")
    github_pages.start_run()
    assert github_pages.verify_run("r2") == []
    pull.comments.remove(comment)
    assert ["reuses" in violation for violation in github_pages.verify_run("r2")] == [True, True]


def test_gc_keeps_what_is_cited_and_reuse_works_after_it(any_pages):
    any_pages.deliver_first_run()
    any_pages.start_run()
    any_pages.start_run(build_pages_spec(render={"gate": None}))
    any_pages.start_run(build_pages_spec())
    with any_pages.open_zoo() as zoo:
        deleted_branches = zoo.gc(older_than=0, force=True)
    assert sorted(branch for branch in deleted_branches if branch.endswith("ledger")) == [
        f"zoo/{run_id}/ledger" for run_id in ("r2", "r3", "r4")
    ]
    any_pages.run_git("gc", "-q", "--prune=now")
    any_pages.change_base({"docs/a.md": render_code(line20="new")})
    any_pages.start_run()
    assert (any_pages.list_reviewed_changes(), any_pages.verify_run("r5")) == ([PAGE_A, "-20", "+new"], [])


def test_gc_deletes_cited_run_together_with_its_last_citation(pages):
    pages.deliver_first_run(method=None)
    pages.start_run()
    pages.run_git("branch", "-D", CACHE_BRANCH, "zoo/r1/result")
    assert "Kept run r1: run r2 cites its approvals" in pages.run_cli("gc", "--older-than", "1ms").stderr
    pages.run_cli("gc", "--older-than", "1ms", "--force")
    assert pages.run_git("branch", "--list", "zoo/*") == ""
