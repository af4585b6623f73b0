"""Tests the live page with many tabs, lost requests and a server that is down."""

from playwright.sync_api import expect

from tests.support.gated_specs import LETTER_SPEC
from tests.support.server_process import ServerProcess


def test_seven_tabs_load_and_update(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    server, tabs = start_server(), [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs:
        tab.goto(f"{server.url}#r1")
        expect(tab.locator("#heading .badge")).to_have_text("needs a person")
    project.send_command("approve")
    for tab in tabs:
        expect(tab.locator("#heading .badge")).to_have_text("completed")


def test_lost_requests_are_reported_and_repeated(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    page.goto(f"{start_server().url}#r1")
    page.click("[data-panel='artifact letter'] > summary")
    expect(page.locator("#artifacts pre")).to_have_text("Dear Sir")
    for pattern in "**/updates?*", "**/artifacts/*":
        page.route(pattern, lambda route: route.abort())
    expect(page.locator("#connection")).to_contain_text("may be out of date")
    project.commit_files({"letter.txt": "Dear Ann\n"}, branch="zoo/r1/gate/write")
    project.send_command("approve")
    page.unroute("**/updates?*")
    expect(page.locator("#heading .badge")).to_have_text("completed")
    expect(page.locator("#connection")).to_be_empty()
    expect(page.locator("#artifacts .warning")).to_contain_text("may be out of date")
    page.unroute("**/artifacts/*")
    expect(page.locator("#artifacts pre")).to_have_text("Dear Ann")


def test_run_opened_while_server_is_down_loads_once_it_starts(project, page):
    project.run_spec(LETTER_SPEC)
    page.set_viewport_size({"width": 390, "height": 500})
    with ServerProcess(project) as server:
        page.goto(server.url)
        expect(page.locator("a.run")).to_be_visible()
    page.click("a.run")
    expect(page.locator("main")).to_have_text("Waiting for the server…")
    with ServerProcess(project, port=server.port):
        expect(page.locator("#heading .badge")).to_have_text("needs a person")
        expect(page.locator("#connection")).to_be_empty()
    page.locator("#events").scroll_into_view_if_needed()
    expect(page.locator("#connection")).to_contain_text("Reconnecting")
    expect(page.locator("#connection")).to_be_in_viewport(ratio=0.99)
    page.screenshot(path=project.home / "disconnected-phone.png")


def test_unknown_run_is_reported_and_loads_once_it_exists(project, page, start_server):
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("main")).to_have_text("There is no such run.")
    project.run_spec(LETTER_SPEC)
    expect(page.locator("#heading .badge")).to_have_text("needs a person")
