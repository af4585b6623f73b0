"""Tests for encodings, line endings, escapes and Unicode normalization in files that users provide."""

import json

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.views.markdown.file_preview import render_file_diff, render_file_preview

WINDOWS_ENCODINGS = ["utf-8-sig", "utf-16"]
GATED_SPEC = """
artifacts: {draft: draft.md, final: final.md}
gates: {review: {}}
stages:
  write:
    outputs: draft
    gate: review
    run: |
      printf '一\\n二\\n' > draft.md
      cat "$ZOO_REVIEW_NOTES" >> draft.md
  finish: {inputs: draft, outputs: final, run: cat draft.md > final.md}
"""


def encode_with_crlf(text, encoding):
    """Return `text` with CRLF line endings, encoded in `encoding`."""
    return text.replace("\n", "\r\n").encode(encoding)


@pytest.mark.parametrize("encoding", WINDOWS_ENCODINGS)
def test_windows_encoded_spec_and_notes_give_same_result_as_utf8(project, encoding):
    notes = "太短\nÉcris plus.\n"
    project.run_spec(GATED_SPEC, run="clean")
    project.send_command("reject", text=notes.strip(), run="clean")
    encoded_spec, encoded_notes = encode_with_crlf(GATED_SPEC, encoding), encode_with_crlf(notes, encoding)
    project.write_files({"specs/flow.yml": encoded_spec, "notes.txt": encoded_notes})
    project.run_spec()
    with open(project.root / "notes.txt") as notes_file:
        stdin_options = {"input": None, "stdin": notes_file}
        notes_arguments = ["-F", "notes.txt"] if encoding == "utf-16" else ["-m", "-"]
        project.run_cli("reject", "r1", *notes_arguments, **stdin_options)
    draft = project.read_file("draft.md", "zoo/r1/gate/write")
    assert "Écris plus." in draft
    assert draft == project.read_file("draft.md", "zoo/clean/gate/write")


def test_json_spec_decodes_surrogate_pair_escapes(project):
    project.write_spec({"name": "😀 \\ud83d\\ude00", "stages": {"a": {"run": "true"}}})
    assert load_spec(project.root / "specs/flow.yml").workflow.name == "😀 \\ud83d\\ude00"


@pytest.mark.parametrize("yaml_scalar", [r"\ud83d\ude00", r"'\ud83d\ude00'", "|-\n  \\ud83d\\ude00"])
def test_surrogate_escapes_outside_double_quotes_stay_literal(project, yaml_scalar):
    project.write_spec(f"name: {yaml_scalar}\nstages: {{a: {{run: x}}}}")
    assert load_spec(project.root / "specs/flow.yml").workflow.name == r"\ud83d\ude00"


@pytest.mark.parametrize(
    ("spec_text", "expected_remedy"),
    [("```yaml\nstages: {}\n```", "Markdown fence"), ("stages:\n  a:\n    name:\xa0A\n    run: x", "no-break spaces")],
)
def test_spec_with_markdown_fence_or_no_break_spaces_is_refused_with_remedy(project, spec_text, expected_remedy):
    with pytest.raises(Refused, match=expected_remedy):
        project.run_spec(spec_text)


@pytest.mark.parametrize("crlf_setting", ["autocrlf", "attributes"])
def test_gate_edited_and_merged_in_crlf_worktree_is_approved_with_stored_line_endings(project, crlf_setting):
    if crlf_setting == "autocrlf":
        project.run_git("config", "core.autocrlf", "true")
    else:
        project.commit_files({".gitattributes": "*.md text eol=crlf\n"})
    project.run_spec(GATED_SPEC)
    project.run_git("switch", "-q", "zoo/r1/gate/write")
    project.send_command("reject", text="More.")
    worktree_content = (project.root / "draft.md").read_bytes()
    assert worktree_content.startswith("一\r\n二\r\n".encode()) and b"More." in worktree_content
    project.commit_files({"draft.md": "一\r\n三\r\n"})
    project.merge_gate_branch("zoo/r1/gate/write")
    assert project.sync_run().status == "completed"
    assert (project.read_file("final.md"), project.verify_run()) == ("一\n三\n", [])


@pytest.mark.parametrize("encoding", WINDOWS_ENCODINGS)
def test_windows_encoded_json_submission_is_parsed(project, encoding):
    project.run_spec("""
        artifacts: {list: {path: réponse.json, schema: {type: array}}, why: pourquoi.md}
        roles: {person: human}
        stages:
          ask: {role: person, prompt: List them., outputs: [list, why]}
          each: {foreach: artifacts.list, run: echo "$ZOO_ITEM" >> "$HOME/trace"}
    """)
    # The file name is in decomposed form (NFD), as on macOS.
    files = {"Re\u0301ponse.JSON": encode_with_crlf(json.dumps(["测验"], indent=1, ensure_ascii=False), encoding)}
    project.write_files(files := files | {"pourquoi.md": "Because."})
    with project.open_zoo() as zoo:
        assert zoo.submit("r1", "ask", [project.root / name for name in files]).status == "completed"
    assert project.trace == ["测验"]


def test_line_comment_quotes_utf16_file_as_text(project):
    project.run_spec(GATED_SPEC)
    project.commit_files({"draft.md": encode_with_crlf("上\n下面\n", "utf-16")}, branch="zoo/r1/gate/write")
    project.run_cli("reject", "r1", "-c", "draft.md:2:Why?")
    assert "下面" in project.read_file("draft.md", "zoo/r1/gate/write")


def test_names_match_regardless_of_unicode_normalization(project):
    spec_text = "params: {to: {type: choice, options: [café]}}\nstages: {a: {run: 'true'}}"
    project.write_spec(spec_text, name="re\u0301sume\u0301")
    assert project.run_spec(params={"to": "cafe\u0301"}, name="résumé").plan.params == {"to": "café"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Müller;12 €\nGröße;3\n", "cp1252"), ("姓名,城市\n张三,北京;3\n", "gbk"), ("上\n下面;3\n", "utf-16")],
)
def test_diff_preview_and_notes_show_decoded_text(project, text, encoding):
    old_content, new_content = text.encode(encoding), text.replace("3", "4").encode(encoding)
    project.commit_files({"a.csv": old_content})
    (project.home / "new").write_bytes(new_content)
    stage = {"run": 'cp "$HOME/new" a.csv', "outputs": ["a"], "gate": "review"}
    project.run_spec({"artifacts": {"a": "a.csv"}, "gates": {"review": {}}, "stages": {"write": stage}})
    first_line, old_line = text.splitlines()
    new_line = old_line.replace("3", "4")
    with project.open_zoo() as zoo:
        assert zoo.diff("r1").endswith(f" {first_line}\n-{old_line}\n+{new_line}\n")
    assert f"-{old_line}\n+{new_line}\n" in render_file_diff("a.csv", old_content, new_content, None)
    assert new_line in render_file_preview("a.csv", new_content, None)
    project.run_cli("reject", "r1", "-F", str(project.home / "new"), "-c", "a.csv:2:Why?")
    notes = project.read_state().tasks["write"].notes
    assert {(note.text, note.quote) for note in notes} == {(f"{first_line}\n{new_line}", ""), ("Why?", new_line)}


def test_diff_shows_change_of_encoding(project):
    project.commit_files({"draft.md": "一\n二\n".encode("utf-16")})
    project.run_spec(GATED_SPEC.replace('cat "$ZOO_REVIEW_NOTES"', "true"))
    with project.open_zoo() as zoo:
        assert "draft.md differ" in zoo.diff("r1")


def test_local_gated_run_does_not_import_encoding_detector(project):
    project.write_spec(GATED_SPEC)
    project.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    for arguments in ("run", "flow", "--id", "r1"), ("status", "r1"):
        imports = project.run_cli(*arguments).stderr
        assert "gitflow_zoo.api" in imports and "chardet" not in imports
