"""Write the release notes: from the Git history in the first round, then from the previous draft and its review."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from edits import merge_edits
from history import Release, has_commit, read_release
from revise import REVISION_HELP, apply_note
from sections import format_count, render_release_notes

SOURCE_MARKER_PATTERN = re.compile(
    r"^<!-- made from .*?(?: since (?P<since>.+))? up to (?P<head>\w+), (?P<per_section>\d+) a section -->$",
    re.MULTILINE,
)
LOST_EDITS_WARNING = "The last draft was made from commits that this base lacks, so edits of it are not included."


def main() -> None:
    context = json.loads(Path(os.environ["ZOO_CONTEXT"]).read_bytes())
    params, output_path = context["params"], Path(context["outputs"]["notes"][0])
    release = read_release(params["since"] or "")
    source_marker = f"<!-- made from {format_count(len(release.commits), 'commit')}"
    source_marker += f" since {release.since}" * bool(release.since) + f" up to {release.head[:12]}, "
    source_marker += f"{params['per_section']} a section -->"

    # The previous draft includes the reviewer's edits and all earlier notes, so only the open notes must be applied.
    # If a rerun changed the params or the base, the marker differs: regenerate it, and reapply the notes and the edits.
    previous_path = Path(context["previous"], output_path)
    draft = previous_path.read_text("utf-8-sig", "replace") if previous_path.is_file() else ""
    notes = [note for note in context["notes"] if note["open"]]
    answered_notes = [note for note in context["notes"] if not note["open"]]
    lines, warnings = SOURCE_MARKER_PATTERN.sub("", draft).split("\n"), []
    if not draft:
        lines = _render_with_notes(release, params["per_section"], answered_notes)
    elif (old_marker := SOURCE_MARKER_PATTERN.search(draft)) and old_marker[0] != source_marker:
        new_lines = _render_with_notes(release, params["per_section"], answered_notes)
        if all(map(has_commit, filter(None, old_marker.group("since", "head")))):
            old_release = read_release(old_marker["since"] or "", old_marker["head"])
            unedited_lines = _render_with_notes(old_release, int(old_marker["per_section"]), answered_notes)
            lines = merge_edits(unedited_lines, lines, new_lines)
        else:
            lines, warnings = new_lines, [LOST_EDITS_WARNING]

    answers = [_build_answer(note, *apply_note(lines, note["text"], note["quote"])) for note in notes]
    output_path.write_text("\n".join(lines).strip() + f"\n\n{source_marker}\n", "utf-8")
    Path(os.environ["ZOO_ANSWERS"]).write_text(json.dumps(answers), "utf-8")
    summary = "\n\n".join([_format_summary(release, context["notes"], answers), *warnings])
    Path(os.environ["ZOO_SUMMARY"]).write_text(summary, "utf-8")


def _render_with_notes(release: Release, per_section: int, notes: list[dict[str, Any]]) -> list[str]:
    lines = render_release_notes(release, per_section)
    for note in notes:
        apply_note(lines, note["text"], note["quote"])
    return lines


def _build_answer(note: dict[str, Any], confirmations: list[str], decline_reasons: list[str]) -> dict[str, Any]:
    text = " ".join([*confirmations, *(f"{reason}." for reason in decline_reasons)]) or "The note was empty."
    outcome = "done" if confirmations and not decline_reasons else "declined"
    return {"note": note["number"], "outcome": outcome, "text": text}


def _format_summary(release: Release, notes: list[dict[str, Any]], answers: list[dict[str, Any]]) -> str:
    paragraphs = [f"Made from {format_count(len(release.commits), 'commit')}."]
    if release.is_shallow:
        paragraphs.append("This clone is shallow, so older commits may be missing: `git fetch --unshallow` gets them.")
    note_excerpts = {note["number"]: " ".join(note["text"].split())[:80] for note in notes}
    declined_notes = [
        f"“{note_excerpts[answer['note']]}”: {answer['text']}" for answer in answers if answer["outcome"] == "declined"
    ]
    return "\n\n".join([*paragraphs, *declined_notes, *([REVISION_HELP] if declined_notes or not answers else [])])


if __name__ == "__main__":
    main()
