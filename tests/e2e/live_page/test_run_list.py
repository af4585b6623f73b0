"""Tests the live page's run list, its statistics, and its notices of truncated lists."""

import re

from playwright.sync_api import expect

from tests.support.project import BOB

SPEC = {
    "params": {"topic": {"type": "string"}},
    "artifacts": {"letter": "letter.txt"},
    "roles": {"editor": {"kind": "human", "members": [BOB]}},
    "gates": {"review": {"approver": "editor"}},
    "stages": {
        "write": {
            "run": """echo text > letter.txt; echo '{"usd": 0.25}' > "$ZOO_USAGE" """,
            "outputs": ["letter"],
            "gate": "review",
        }
    },
}


def test_list_has_waiting_runs_first_with_decider_params_cost_and_filter(project, page, start_server, save_screenshots):
    for run_id, topic in ("oldest", "<b>otters</b>"), ("approved", "herons"), ("denied", "voles"):
        project.run_spec(SPEC, {"topic": topic}, run=run_id)
        project.clock.advance(minutes=1)
    project.send_command("approve", run="approved", by=BOB)
    project.send_command("deny", run="denied", by=BOB)
    page.goto(start_server().url)
    run_ids = page.locator(".run > b")
    expect(run_ids).to_have_text(["oldest", "approved", "denied"])
    expect(page.locator(".run").first).to_have_text(re.compile(rf"\$0\.25.*write by {BOB}.*topic <b>otters</b>"))
    save_screenshots("list")
    for filter_text, expected_ids in ("HERONS", ["approved"]), ("nothing", []), ("flow bob@", ["oldest"]):
        page.fill("input", filter_text)
        expect(run_ids).to_have_text(expected_ids)
    project.run_spec(SPEC, {"topic": "newts"}, run="newest")
    expect(run_ids).to_have_text(["newest", "oldest"])
    expect(page.locator("input")).to_be_focused()


def test_statistics_are_those_of_zoo_stats(project, page, start_server, save_screenshots):
    project.run_spec(SPEC, {"topic": "otters"})
    project.send_command("approve", by=BOB)
    page.goto(start_server().url)
    page.click("text=Statistics")
    spec_row = re.split(r"  +", project.run_cli("stats").stdout.splitlines()[1])
    expect(page.locator("tr[data-depth='0'] > *")).to_have_text(spec_row)
    with page.expect_response("**/stats?since=7d"):
        page.select_option("select", "7d")
    save_screenshots("statistics")


def test_truncated_lists_say_how_much_is_omitted(project, page, start_server):
    stages = {
        "files": {"run": "for number in $(seq 103); do echo > out/$number; done", "outputs": ["files"]},
        "items": {"foreach": "range(600) | list", "when": "item < 0", "run": "true"},
    }
    project.run_spec({"artifacts": {"files": "out/"}, "stages": stages})
    page.goto(f"{start_server().url}#r1")
    page.click("#artifacts summary")
    expect(page.locator("#artifacts .omission")).to_contain_text("3 more files not shown")
    expect(page.locator("#tasks .omission")).to_contain_text("402 more tasks not shown")
    expect(page.locator("#log .omission")).to_contain_text("earlier events not shown")
