"""Tests the live page while tasks run: failures, live text, a killed engine, and the reader's position."""

import contextlib
import json

import pytest
from playwright.sync_api import expect

from tests.support.project import wait_until

WAIT_COMMAND = 'until [ -e "$HOME/{}" ]; do sleep 0.05; done'


@contextlib.contextmanager
def spawn_run(project, stages):
    project.write_spec({"stages": stages})
    with project.spawn_cli("run", "flow", "--id", "r1") as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def get_distance_to_end(locator):
    return locator.evaluate("node => node.scrollHeight - node.scrollTop - node.clientHeight")


def test_killed_run_is_shown_as_stopped_with_the_sync_command(project, page, start_server, save_screenshots):
    server = start_server()
    with spawn_run(project, {"wait": {"run": WAIT_COMMAND.format("go"), "idempotent": True}}) as process:
        page.goto(f"{server.url}#r1")
        expect(page.locator("[data-stage=wait]")).to_have_attribute("data-status", "running")
        expect(page.locator("#heading .badge")).to_have_text("running")
        process.kill()
    expect(page.locator("#heading .badge")).to_have_text("stopped")
    expect(page.locator("#stops code")).to_have_text("zoo sync r1")
    save_screenshots("stopped")
    page.click("text=Runs")
    expect(page.locator(".run .badge")).to_have_text("stopped")
    expect(page.locator(".run .waits")).to_have_text("zoo sync to resume it")
    (project.home / "go").touch()
    project.sync_run()
    expect(page.locator(".run .badge")).to_have_text("completed")


@pytest.mark.parametrize("padding", ["", "x" * 100], ids=["in the ledger", "in a transcript"])
def test_all_output_of_failed_stage_is_shown_and_opened_at_its_end(project, page, start_server, padding):
    project.run_spec({"stages": {"test": {"run": f"seq -f 'line %g {padding}' 300 | sed '250s/.*/ERROR/'; exit 1"}}})
    page.goto(f"{start_server().url}#r1")
    output = page.locator("#stops pre")
    for text in "line 1 ", "ERROR", "line 300":
        expect(output).to_contain_text(text)
    assert get_distance_to_end(output) < 2 < output.evaluate("node => node.scrollTop")


def test_output_that_was_not_kept_is_marked(project, page, start_server):
    project.write_files({"zoo.yml": json.dumps({"transcripts": "none"})})
    project.run_spec({"stages": {"test": {"run": "seq 3000; exit 1"}}})
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops")).to_contain_text("Earlier output is not shown.")


def test_failed_item_is_shown_while_others_run(project, page, start_server, save_screenshots):
    command = (
        f'if [ "$ZOO_ITEM" = bad ]; then echo "no such file"; exit 3; fi; echo working; {WAIT_COMMAND.format("go")}'
    )
    server = start_server()
    with spawn_run(project, {"check": {"foreach": "['slow', 'bad']", "run": command}}):
        page.goto(f"{server.url}#r1")
        expect(page.locator("#stops h3")).to_contain_text("check/bad failed")
        expect(page.locator("#stops pre")).to_have_text("no such file")
        expect(page.locator("#stops code")).to_have_text("zoo rerun r1 check/bad")
        page.click("#stops summary")
        expect(page.locator("#stops details pre")).to_have_text(command)
        expect(page.locator("#heading .badge")).to_have_text("running")
        save_screenshots("failed-item")


def test_live_text_marks_missed_output_and_retries(project, page, start_server, save_screenshots):
    first_attempt = f'echo early; echo started >> "$HOME/trace"; {WAIT_COMMAND.format("go")}; echo late; exit 1'
    command = f'if [ -e "$HOME/trace" ]; then echo again; else {first_attempt}; fi'
    with spawn_run(project, {"flaky": {"run": command, "retries": 1, "backoff": "10ms"}}):
        wait_until(lambda: project.trace)
        page.goto(f"{start_server().url}#r1")
        (project.home / "go").touch()
        expect(page.locator("#outputs span")).to_have_text(["6 characters missed", "late", "New attempt", "again"])
        save_screenshots("markers")


def test_scroll_position_and_focus_survive_updates(project, page, start_server):
    stages = {
        "failing": {"run": "seq 300; exit 1"},
        "printing": {"run": f"seq 300; {WAIT_COMMAND.format('go')}; echo more; exit 1"},
    }
    server = start_server()
    with spawn_run(project, dict(reversed(stages.items()))):
        page.goto(f"{server.url}#r1")
        failure_output = page.locator(".stop", has_text="failing failed").locator("pre")
        live_output = page.locator("[data-task=printing] pre")
        expect(live_output).to_contain_text("300")
        for output in failure_output, live_output:
            output.evaluate("node => { node.scrollTop = 123; }")
        button = page.get_by_label("Copy zoo rerun r1 failing")
        button.focus()
        button.evaluate("node => node.closest('.stop').scrollIntoView()")
        initial_position = button.bounding_box()["y"]
        (project.home / "go").touch()
        expect(page.locator("#heading .badge")).to_have_text("failed")
        expect(live_output).to_contain_text("more")
        expect(button).to_be_focused()
        assert button.bounding_box()["y"] == pytest.approx(initial_position, abs=2)
        assert [output.evaluate("node => node.scrollTop") for output in (failure_output, live_output)] == [123, 123]


def test_carriage_return_replaces_the_line_in_live_text(project, page, start_server):
    page.goto(f"{start_server().url}#r1")
    command = rf"printf 'start\r\n10%%\r'; {WAIT_COMMAND.format('next')}; printf '50%%\r100%%\n'; "
    with spawn_run(project, {"work": {"run": command + WAIT_COMMAND.format("go")}}):
        expect(page.locator("#outputs pre")).to_have_text("start 10%")
        (project.home / "next").touch()
        expect(page.locator("#outputs pre")).to_have_text("start 100%")


def test_failure_reason_has_a_readable_width_beside_a_long_name(project, page, start_server, save_screenshots):
    items_stage = {"foreach": ["docs/getting-started.md"], "run": "exit 1"}
    project.run_spec({"stages": {"long_name_" + "W" * 47: {"run": "exit 1"}, "translate": items_stage}})
    page.goto(f"{start_server().url}#r1")
    reasons = page.locator("#tasks summary .dim")
    expect(reasons).to_have_count(3)
    for width in 375, 1200:
        page.set_viewport_size({"width": width, "height": 800})
        assert max(reason.bounding_box()["height"] for reason in reasons.all()) < 80
    save_screenshots("failure-reason")
