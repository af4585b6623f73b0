"""Tests the live page for a run on the fake GitHub."""

from playwright.sync_api import expect

from tests.support.server_process import ServerProcess, make_pull_closed_payload, set_github_origin

SERVE_TOKEN = "0123456789abcdef"
SPEC = """
name: Release notes
artifacts: {draft: notes/draft.html, facts: notes/facts.md}
gates: {review: {}}
stages:
  history: {name: Read the history, run: echo 12 commits > "$ZOO_OUTPUT_FACTS", outputs: [facts]}
  links: {name: Check links, run: "true", depends_on: [history]}
  write:
    name: Write the <b>draft
    run: echo '<img src=x onerror="document.title=1">' > "$ZOO_OUTPUT_DRAFT"
    inputs: [facts]
    outputs: [draft]
    gate: review
  ship:
    name: Publish
    run: until [ -e "$HOME/go" ]; do echo "<i>uploading</i>"; sleep 0.3; done
    depends_on: [write, links]
"""


def test_page_follows_run_across_server_restart_and_escapes_html(project, fake_github, page, save_screenshots):
    set_github_origin(project, fake_github)
    project.run_spec(SPEC, github=True)
    pull = fake_github.get_pull("zoo/r1/gate/write")
    with ServerProcess(project, ZOO_SERVE_TOKEN=SERVE_TOKEN) as server:
        page.goto(f"{server.url}?token={SERVE_TOKEN}")
        page.click("a.run")
        expect(page.locator("[data-stage=write]")).to_have_attribute("data-status", "waiting")
        expect(page.locator("#stops a")).to_have_attribute("href", f"{fake_github.web_url}/pull/{pull.number}")
        page.click("summary:has-text('draft.html')")
        expect(page.locator("#artifacts pre")).to_contain_text("<img src=x")
        save_screenshots("gate")
    with ServerProcess(project, port=server.port, ZOO_SERVE_TOKEN=SERVE_TOKEN) as server:
        fake_github.alice.merge(pull)
        server.post_webhook(make_pull_closed_payload("r1"))
        expect(page.locator("#outputs pre")).to_contain_text("<i>uploading</i>")
        expect(page.locator("[data-stage=ship]")).to_have_attribute("data-status", "running")
        (project.home / "go").touch()
        expect(page.locator("#heading .badge")).to_have_text("completed")
        expect(page.locator("#delivery b")).to_have_text("open")
        expect(page.locator("#stops a")).to_have_text("Open the pull request")
        sequence_numbers = page.locator("#events li").evaluate_all("rows => rows.map(row => +row.dataset.seq)")
    assert sequence_numbers == list(range(len(sequence_numbers), 0, -1))
    assert page.locator("main img, main i").count() == 0


def test_commit_to_pull_request_is_shown_without_a_sync(project, fake_github, page, start_server):
    set_github_origin(project, fake_github)
    project.run_spec(SPEC, github=True)
    fake_github.alice.commit_files("zoo/r1/gate/write", {"notes/draft.html": "Edited on GitHub\n"})
    page.goto(f"{start_server().url}#r1")
    page.click("[data-panel='artifact draft'] > summary")
    expect(page.locator("#artifacts pre")).to_have_text("Edited on GitHub")
    expect(page.locator("#stops .warning")).to_contain_text("committed to zoo/r1/gate/write")


def test_page_warns_if_origin_cannot_be_fetched(project, fake_github, page, start_server):
    set_github_origin(project, fake_github)
    project.run_spec(SPEC, github=True)
    project.run_git("remote", "set-url", "origin", str(project.home / "missing.git"))
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#heading .warning")).to_contain_text("as last fetched")


def test_vote_is_outdated_after_an_unsynced_commit(project, fake_github, page, start_server):
    set_github_origin(project, fake_github)
    project.run_spec(SPEC.replace("review: {}", "review: {quorum: 2}"), github=True)
    fake_github.alice.approve_pull(fake_github.get_pull("zoo/r1/gate/write"))
    project.sync_run()
    fake_github.bob.commit_files("zoo/r1/gate/write", {"notes/draft.html": "Replaced\n"})
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops")).to_contain_text("Outdated: alice approved an earlier commit")
    expect(page.locator("#stops")).not_to_contain_text("Approved by")


def test_unsynced_squash_merge_of_gate_suggests_sync(project, fake_github, page, start_server):
    set_github_origin(project, fake_github)
    project.run_spec(SPEC, github=True)
    fake_github.alice.merge(fake_github.get_pull("zoo/r1/gate/write"), "squash")
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops h3")).to_contain_text("was merged")
    expect(page.locator("#stops code")).to_have_text("zoo sync r1")
