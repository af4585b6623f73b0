"""Tests release_notes' write.py on real repositories, without the engine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT_PATH = Path(__file__).parents[3] / "specs/release_notes/write.py"
GIT_ENVIRON = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class ReleaseRepository:
    """A git repository in which write.py runs, with the notes and outputs of the previous round."""

    def __init__(self, path):
        self.path, self.scratch_directory = path, path.parent / "scratch"
        self.scratch_directory.mkdir(exist_ok=True)
        self.notes, self.commit_count = [], 0

    def run_git(self, *arguments, stdin=None):
        command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *arguments]
        result = subprocess.run(command, cwd=self.path, env=GIT_ENVIRON, input=stdin, capture_output=True, check=True)
        return result.stdout

    def create_commits(self, *messages, paths=("code.py",)):
        import_stream = b""
        for message in messages:
            message_bytes = message if isinstance(message, bytes) else message.encode()
            import_stream += b"commit refs/heads/main\ncommitter Dev <dev@example.com> 1 +0000\n"
            import_stream += b"data %d\n%b\n" % (len(message_bytes), message_bytes)
            if self.commit_count and import_stream.count(b"committer Dev") == 1:
                import_stream += b"from refs/heads/main^0\n"
            self.commit_count += 1
            for path in paths:
                import_stream += f"M 644 inline {path}\ndata <<.\n{self.commit_count}\n.\n".encode()
        self.run_git("fast-import", "--quiet", stdin=import_stream)

    def run_script(self, *notes, quote="", **params):
        """Run one round as the engine would. Return the draft, or stderr if the script fails."""
        self.notes = [note | {"open": False} for note in self.notes]
        for text in notes:
            self.notes.append({"number": len(self.notes) + 1, "text": text, "quote": quote, "open": True})
        context = {
            "params": {"since": None, "per_section": 6} | params,
            "outputs": {"notes": ["NOTES.md"]},
            "previous": str(self.scratch_directory),
            "notes": self.notes,
        }
        zoo_file_paths = {f"ZOO_{name}": self.scratch_directory / name for name in ("CONTEXT", "SUMMARY", "ANSWERS")}
        zoo_file_paths["ZOO_CONTEXT"].write_text(json.dumps(context))
        result = subprocess.run(
            [sys.executable, "-BS", SCRIPT_PATH], cwd=self.path, env=GIT_ENVIRON | zoo_file_paths, capture_output=True
        )
        if result.returncode:
            return result.stderr.decode()
        self.draft_path = (self.path / "NOTES.md").replace(self.scratch_directory / "NOTES.md")
        self.summary = zoo_file_paths["ZOO_SUMMARY"].read_text()
        self.answers = json.loads(zoo_file_paths["ZOO_ANSWERS"].read_text())
        return self.draft_path.read_text()


def parse_sections(text):
    """Map each section title in `text` to its entries, without their parenthesised suffixes."""
    section_lines = (part.splitlines() for part in text.split("\n## ")[1:])
    return {
        title: [line[2:].rsplit(" (", 1)[0] for line in lines if line.startswith("- ")]
        for title, *lines in section_lines
    }


@pytest.fixture
def repository(tmp_path):
    repository = ReleaseRepository(tmp_path / "project")
    repository.path.mkdir()
    repository.run_git("init", "--initial-branch=main", "--template=")
    return repository


@pytest.fixture
def drafted_repository(repository):
    repository.create_commits("Add a cat", "Add a catalog", "Add snake_case _names_", "Fix the door", "Rename the key")
    repository.run_script()
    return repository


def test_plain_and_conventional_subjects_are_grouped_into_same_sections(repository):
    repository.create_commits(
        "Add export",
        "feat(cli): list runs.",
        "Fixed the clock",
        "fix: iOS no longer hangs",
        "parser: fix blank lines",
        "Address a long wait",
        "refactor!: rename the key",
        "feat: read TOML\n\nBREAKING CHANGE: INI files are\nno longer read",
        "chore: bump the linter",
        "fixup! Add export",
        "Add export",
    )
    repository.create_commits("Add a tutorial", paths=["docs/tutorial.md", "README.md"])
    repository.create_commits("Add a case", paths=["tests/test_it.py"])
    text = repository.run_script()
    assert parse_sections(text) == {
        "Breaking changes": ["Rename the key", "Read TOML: INI files are no longer read"],
        "New": ["Add export", "**cli:** List runs"],
        "Changed": ["Address a long wait"],
        "Fixed": ["Fixed the clock", "iOS no longer hangs", "**parser:** Fix blank lines"],
        "Documentation": ["Add a tutorial"],
    }
    assert "3 internal changes" in text


def test_release_starts_at_previous_tag_and_is_named_after_tag_on_head(repository):
    for tag, subject in ("v1", "Add one"), ("v2", "Add two"), ("v3", "Add three"):
        repository.create_commits(subject)
        repository.run_git("tag", "-am", tag, tag)
    text = repository.run_script()
    assert text.startswith("# v3\n\nWhat has changed since v2.")
    assert parse_sections(text) == {"New": ["Add three"]}
    assert parse_sections(repository.run_script(since="v1")) == {"New": ["Add two", "Add three"]}
    assert "Nothing has changed since v3." in repository.run_script(since="v3")


@pytest.mark.parametrize("since", ["v9", "--output=stolen"])
def test_unknown_since_revision_fails_with_remedy(repository, since):
    repository.create_commits("Add one")
    stderr = repository.run_script(since=since)
    assert stderr.startswith(f"There is no tag or commit '{since}' here. Check `since`")


def test_shallow_clone_reports_missing_history(repository, tmp_path):
    repository.create_commits("Add one", "Add two")
    repository.run_git("clone", "--depth=1", repository.path.as_uri(), tmp_path / "shallow")
    shallow_clone = ReleaseRepository(tmp_path / "shallow")
    text = shallow_clone.run_script()
    assert parse_sections(text) == {"New": ["Add two"]}
    assert "first commit" not in text
    assert "git fetch --unshallow" in shallow_clone.summary


def test_merges_and_reverted_commits_are_omitted(repository):
    repository.create_commits("Add one", "Add a mistake")
    reverted_commit = repository.run_git("rev-parse", "HEAD").decode().strip()
    repository.create_commits(f'Revert "Add a mistake"\n\nThis reverts commit {reverted_commit}.')
    branch_commit = repository.run_git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "Fix it on a branch").strip()
    parent_options = ["-p", "HEAD", "-p", branch_commit]
    merge_commit = repository.run_git("commit-tree", "HEAD^{tree}", *parent_options, "-m", "Merge a branch").strip()
    repository.run_git("update-ref", "HEAD", merge_commit)
    assert parse_sections(repository.run_script()) == {"New": ["Add one"], "Fixed": ["Fix it on a branch"]}


def test_special_characters_in_subjects_are_escaped_on_one_line(repository):
    repository.create_commits(
        "<b>[x](y) *z* `a<b>` &amp;", "# 1", "1. 支持中文", "Red\x1b[31m\u2028end", b"Caf\xe9", ""
    )
    assert parse_sections(repository.run_script())["Changed"] == [
        r"\<b>\[x\](y) \*z\* `a<b>` \&amp;",
        r"\# 1",
        r"1\. 支持中文",
        r"Red \[31m end",
        "Caf\ufffd",
        "(no message)",
    ]


def test_section_limit_keeps_largest_changes_and_all_breaking_changes(repository):
    repository.create_commits("Add small", "Add tiny", "feat!: drop A", "feat!: drop B")
    repository.create_commits("Add wide", paths=["a", "b"])
    sections = parse_sections(repository.run_script(per_section=1))
    assert sections == {"Breaking changes": ["Drop A", "Drop B"], "New": ["Add wide", "…and 2 smaller changes"]}


def test_each_line_of_note_is_applied(drafted_repository):
    note = 'Drop "CAT"\r\n- title: Spring\r\nintro: Hello.\r\nmove _names_ to fixed\r\nreplace door with gate\\1'
    text = drafted_repository.run_script(note, "please drop changed", "move catalog to highlights")
    assert text.startswith("# Spring\n\nEverything since the first commit.\n\nHello.\n\n## Highlights\n\n- Add a cat")
    assert parse_sections(text) == {
        "Highlights": ["Add a catalog"],
        "Fixed": [r"Fix the gate\1", r"Add snake_case \_names\_"],
    }
    assert [answer["outcome"] for answer in drafted_repository.answers] == ["done"] * 3


@pytest.mark.parametrize(
    ("comment", "expected_fixed_entries"),
    [("Drop this line.", None), ("move to New", None), ("reword: It shuts", ["It shuts"])],
)
def test_line_comment_applies_to_quoted_line_after_it_moves(drafted_repository, comment, expected_fixed_entries):
    line = next(line for line in drafted_repository.draft_path.read_text().splitlines() if "door" in line)
    text = drafted_repository.run_script(f"intro: Hello\n{comment}", quote=line)
    assert parse_sections(text).get("Fixed") == expected_fixed_entries
    assert ("Fix the door" in parse_sections(text)["New"]) == comment.startswith("move")


def test_suggestion_is_literal_text_even_if_it_resembles_instruction(drafted_repository):
    line = next(line for line in drafted_repository.draft_path.read_text().splitlines() if "door" in line)
    text = drafted_repository.run_script("```suggestion\r\n- Remove catalog\r\n```\r\ndrop cat", quote=line)
    sections = parse_sections(text)
    assert (sections["Fixed"], sections["New"][0]) == (["Remove catalog"], "Add a catalog")


def test_inapplicable_note_is_declined_and_reported_without_changing_draft(drafted_repository):
    original_text = drafted_repository.draft_path.read_text()
    assert drafted_repository.run_script("Don't drop the door", "drop it", "drop unicorn") == original_text
    assert [answer["outcome"] for answer in drafted_repository.answers] == ["declined"] * 3
    assert "“Don't drop the door”: not understood; try `drop TEXT`" in drafted_repository.summary
    assert "“drop unicorn”: no entry has those words." in drafted_repository.summary
    assert "`reword: TEXT`" in drafted_repository.summary


def test_edits_and_earlier_notes_persist_and_earlier_note_does_not_revert_edit(drafted_repository):
    text = drafted_repository.run_script("drop door", "drop cat")
    edited_text = text.replace("## New\n\n", "## New\n\n- A cat, by hand\n")
    drafted_repository.draft_path.write_bytes(edited_text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert drafted_repository.run_script("title: Spring") == edited_text.replace("Release notes", "Spring")
    assert [answer["note"] for answer in drafted_repository.answers] == [3]


def test_new_base_regenerates_draft_and_reapplies_all_notes(drafted_repository):
    drafted_repository.run_script("drop door")
    drafted_repository.create_commits("Fix the window")
    assert parse_sections(drafted_repository.run_script())["Fixed"] == ["Fix the window"]
