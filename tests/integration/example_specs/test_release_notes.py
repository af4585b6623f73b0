"""Tests complete runs of the release_notes example spec."""


def test_uncommitted_spec_completes_after_rejection_without_params_api_key_or_git_identity(project):
    project.commit_files({"a.py": ""}, message="Add export")
    project.commit_files({"b.py": ""}, message="Fix a typo")
    project.run_cli("run", "release_notes", "--id", "r1", by=None)
    assert "## Fixed\n\n- Fix a typo" in project.run_cli("show", "r1", "notes").stdout

    reject_result = project.run_cli("reject", "r1", "-m", "drop typo", "-m", "make it sing", by=None)
    assert "“make it sing”: not understood" in reject_result.stderr
    assert project.send_command("approve").status == "completed"
    assert "- Add export" in project.read_file("RELEASE_NOTES.md")
    assert "typo" not in project.read_file("RELEASE_NOTES.md")
    assert not project.read_state().tasks["draft"].dropped_paths


def test_stage_can_read_tags_and_rerun_can_override_since(project):
    project.run_git("tag", "v1")
    project.commit_files({"a.py": ""}, message="Add export")
    project.run_git("tag", "v2")
    project.commit_files({"b.py": ""}, message="Add import")
    project.run_spec(name="release_notes")
    assert "export" not in project.read_file("RELEASE_NOTES.md", "zoo/r1/gate/draft")
    project.send_command("rerun", "draft", params={"since": "v1"})
    project.send_command("approve")
    assert "- Add export" in project.read_file("RELEASE_NOTES.md")


def test_edit_and_note_survive_new_params_and_new_base(project):
    project.run_git("tag", "v1")
    project.commit_files({"a.py": ""}, message="Add export")
    project.commit_files({"b.py": ""}, message="Fix a typo")
    project.run_spec(name="release_notes")
    project.send_command("reject", text="drop typo")
    draft = project.read_file("RELEASE_NOTES.md", "zoo/r1/gate/draft")
    project.commit_files({"RELEASE_NOTES.md": draft.replace("Add export", "Add CSV export")}, "zoo/r1/gate/draft")
    project.send_command("rerun", "draft", params={"per_section": "3"})
    project.commit_files({"c.py": ""}, message="Remove the cache")
    project.send_command("update")
    project.send_command("reject", text="title: Version 2")
    notes = project.read_file("RELEASE_NOTES.md", "zoo/r1/gate/draft")
    expected_counts = {"Add CSV export": 1, "Remove the cache": 1, "# Version 2": 1, "typo": 0, "<!--": 1}
    assert {text: notes.count(text) for text in expected_counts} == expected_counts


def test_shallow_clone_gets_notes_for_available_commits(project):
    project.run_git("add", "specs")
    project.commit_files({"a.py": ""}, message="Add export")
    shallow_clone = project.create_clone("shallow", "--depth=1", source=project.root.as_uri())
    state = shallow_clone.run_spec(name="release_notes")
    assert "This clone is shallow" in state.tasks["draft"].summary
    assert "- Add export" in shallow_clone.read_file("RELEASE_NOTES.md", "zoo/r1/gate/draft")


def test_github_line_comment_and_edit_are_both_delivered(project, fake_github):
    project.commit_files({"a.py": ""}, message="Add export")
    project.commit_files({"b.py": ""}, message="Add a secret door")
    project.run_git("push", "-q", "origin", "main")
    project.run_spec(name="release_notes", github=True)
    pull = fake_github.get_pull("zoo/r1/gate/draft")
    draft = fake_github.read_file(pull.branch, "RELEASE_NOTES.md").replace("Add export", "Export to CSV")
    fake_github.alice.commit_files(pull.branch, {"RELEASE_NOTES.md": draft})
    line_number = next(number for number, text in enumerate(draft.splitlines(), 1) if "secret" in text)
    fake_github.alice.request_changes(pull, "", [{"path": "RELEASE_NOTES.md", "line": line_number, "body": "drop"}])
    project.sync_run()
    assert "Dropped 1 line" in pull.line_comments[-1].body

    fake_github.alice.merge(pull, "squash")
    assert project.sync_run().status == "completed"
    delivered_notes = fake_github.read_file(fake_github.pulls[-1].branch, "RELEASE_NOTES.md")
    assert "- Export to CSV" in delivered_notes
    assert "secret" not in delivered_notes
