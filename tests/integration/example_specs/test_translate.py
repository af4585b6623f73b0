"""Tests the translate example spec on the fake GitHub, with a code owner for each language."""

import re

from gitflow_zoo.core.trigger_event import TriggerEvent
from tests.support.triggered_runs import start_triggered_run

OWNERS = {"de": "alice", "fr": "bob"}


def translate_page(prompt):
    """Return the previous draft with the page's new lines, or else the page, with the language before each line."""
    language = re.search(r"with the code (\w+)", prompt)[1]
    source_lines = re.findall(r"^source \w+$", prompt.partition("# Outputs")[0], re.MULTILINE)
    draft_lines = re.findall(rf"^{language}: .*$", prompt, re.MULTILINE)
    return "".join(
        f"{line}\n" for line in draft_lines + [f"{language}: {line}" for line in source_lines[len(draft_lines) :]]
    )


def test_correction_survives_changed_and_deleted_page(project, fake_model, fake_github):
    def push_and_translate(run_id, files):
        project.run_git("pull", "-q", "--ff-only", "origin", "main")
        project.commit_files(files)
        project.run_git("push", "-q", "origin", "main")
        fake_model.requests.clear()
        event = TriggerEvent(type="push", actor="carol", text=run_id, paths=tuple(files))
        return start_triggered_run(project, event, run=run_id, name="translate")

    def approve_and_deliver(run_id, languages):
        for language in languages:
            pull = fake_github.get_pull(f"zoo/{run_id}/gate/translate/{language}")
            assert list(pull.requested_reviewers) == [OWNERS[language]]
            fake_github.users[OWNERS[language]].merge(pull)
        assert project.sync_run(run_id).status == "completed"
        fake_github.alice.merge(fake_github.get_pull(f"zoo/{run_id}/result"), "squash")
        assert project.verify_run(run_id) == []

    project.forge = "github"
    fake_model.set_artifact_contents(translation=translate_page)
    codeowners = "".join(f"/i18n/{language}/ @{login}\n" for language, login in OWNERS.items())
    push_and_translate("r1", {"CODEOWNERS": codeowners, "docs/a.md": "source one\n", "docs/sub/b.md": "source two\n"})
    assert len(fake_model.requests) == 4
    fake_github.alice.commit_files("zoo/r1/gate/translate/de", {"i18n/de/docs/a.md": "de: corrected\n"})
    project.sync_run("r1")
    approve_and_deliver("r1", OWNERS)

    state = push_and_translate("r2", {"docs/a.md": "source one\nsource three\n"})
    assert (len(fake_model.requests), [len(review.submissions) for review in state.gates.values()]) == (2, [1, 1])
    approve_and_deliver("r2", OWNERS)

    push_and_translate("r3", {"docs/sub/b.md": None})
    approve_and_deliver("r3", [])
    assert (fake_model.requests, fake_github.read_file("main", "i18n/fr/docs/sub/b.md")) == ([], None)
    assert fake_github.read_file("main", "i18n/de/docs/a.md") == "de: corrected\nde: source three\n"
