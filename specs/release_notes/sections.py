"""Group commits into sections and render them as Markdown. Edit the tables to match your project's conventions."""

from __future__ import annotations

import re
from typing import NamedTuple

from history import Commit, Release

BREAKING_SECTION, INTERNAL_SECTION = "Breaking changes", "Internal"
LISTED_SECTIONS = [BREAKING_SECTION, "Security", "New", "Changed", "Faster", "Fixed", "Removed", "Documentation"]

COMMIT_TYPES_BY_SECTION = {
    "Security": "security",
    "New": "feat feature",
    "Changed": "revert",
    "Faster": "perf",
    "Fixed": "fix bugfix hotfix",
    "Documentation": "doc docs",
    INTERNAL_SECTION: "build chore ci refactor release style test tests",
}
"""The Conventional Commits types of each section, as in `fix(parser): Keep blank lines`."""

SUBJECT_PATTERNS_BY_SECTION = {
    "New": r"add(s|ed)?|allow|create|implement|introduce|offer|ship|support",
    "Faster": r"speed up|optimi[sz]e[sd]?",
    "Fixed": r"avoid|correct|fix(es|ed)?|mend|prevent|repair|resolve",
    "Removed": r"delete[sd]?|deprecate[sd]?|drop(s|ped)?|remove[sd]?",
    "Documentation": r"describe|document|explain",
    INTERNAL_SECTION: r"amend|bump|fixup|lint|refactor(ed)?|reformat|squash|test|tidy|wip",
}
"""The first words of a subject that has no type prefix. A subject that matches none goes under Changed."""

PATH_PATTERNS_BY_SECTION = {
    INTERNAL_SECTION: r"(.*/)?(tests?|__tests__)/.*|\.(ci|circleci|github)/.*|\.git\w+|.*\.lock",
    "Documentation": r"docs?/.*|(readme|contributing|changelog)[^/]*",
}
"""A commit with no type prefix goes in one of these sections, regardless of its subject, if all its paths match."""

PREFIXED_SUBJECT_PATTERN = re.compile(r"(?P<type>[\w./-]+)(\((?P<scope>[^)]*)\))?(?P<breaking>!)?: +(?P<text>.+)")
CODE_OR_MARKUP_PATTERN = re.compile(r"(`[^`]+`)(?!`)|([\\`*\[\]<~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>+-])")


class Entry(NamedTuple):
    """One bullet of the release notes. `text` is escaped Markdown."""

    section: str
    text: str
    commit: Commit


def render_release_notes(release: Release, entries_per_section: int) -> list[str]:
    """Return the lines of the release notes.

    Each section lists at most `entries_per_section` entries, except that breaking and security changes are all
    listed.
    """
    sections: dict[str, dict[str, Entry]] = {name: {} for name in [*LISTED_SECTIONS, INTERNAL_SECTION]}
    for entry in map(_build_entry, release.commits):
        sections[entry.section].setdefault(entry.text, entry)  # Deduplicate cherry-picks, which repeat the subject.
    lines = [f"# {_escape_markdown(release.tag) or 'Release notes'}", "", _describe_commit_range(release), ""]
    for name in LISTED_SECTIONS:
        if entries := list(sections[name].values()):
            max_entry_count = len(entries) if name in (BREAKING_SECTION, "Security") else entries_per_section
            lines += [f"## {name}", "", *_render_bullets(entries, max_entry_count), ""]
    if internal_count := len(sections[INTERNAL_SECTION]):
        lines += [f"Not listed: {format_count(internal_count, 'internal change')} (tests, builds and tidying).", ""]
    return lines


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _describe_commit_range(release: Release) -> str:
    if not release.commits:
        return f"Nothing has changed since {_escape_markdown(release.since)}."
    if release.since:
        return f"What has changed since {_escape_markdown(release.since)}."
    return "The latest changes." if release.is_shallow else "Everything since the first commit."


def _render_bullets(entries: list[Entry], max_entry_count: int) -> list[str]:
    """Render the `max_entry_count` entries that changed the most files, and a bullet that counts the others."""
    largest_first = sorted(entries, key=lambda entry: -len(entry.commit.paths))
    listed_texts = {entry.text for entry in largest_first[:max_entry_count]}
    bullets = [f"- {entry.text} ({entry.commit.id[:7]})" for entry in entries if entry.text in listed_texts]
    if len(entries) > max_entry_count:
        bullets.append(f"- …and {format_count(len(entries) - max_entry_count, 'smaller change')}")
    return bullets


def _build_entry(commit: Commit) -> Entry:
    text, scope, section = commit.subject, "", None
    breaking_footer = re.search(r"^BREAKING[ -]CHANGE: *(.*(?:\n.+)*)", commit.body, re.MULTILINE)
    if prefix_match := PREFIXED_SUBJECT_PATTERN.fullmatch(text):
        commit_type = prefix_match["type"].lower()
        section = next((name for name, types in COMMIT_TYPES_BY_SECTION.items() if commit_type in types.split()), None)
        # A prefix that is not a known type is a scope, as in `parser: Keep blank lines`.
        text, scope = prefix_match["text"], prefix_match["scope"] or ("" if section else prefix_match["type"])
    if breaking_footer or (prefix_match and prefix_match["breaking"]):
        section = BREAKING_SECTION
    section = section or _infer_section(text, commit.paths)
    text = re.sub(r"(?<!\.)\.$", "", text) or "(no message)"
    if re.match(r"[^\W\d_]+ ", text) and text.split()[0].islower():  # Do not capitalise `iOS` or `os.path`.
        text = text[0].upper() + text[1:]
    text = _escape_markdown(f"{text}: {breaking_footer[1]}" if breaking_footer and breaking_footer[1] else text)
    return Entry(section, f"**{_escape_markdown(scope)}:** {text}" if scope else text, commit)


def _infer_section(subject: str, paths: list[str]) -> str:
    """Return the section of a commit that has no type prefix, based on its `paths` or else its `subject`."""
    for section, path_pattern in PATH_PATTERNS_BY_SECTION.items():
        if paths and all(re.fullmatch(path_pattern, path, re.IGNORECASE) for path in paths):
            return section
    for section, subject_pattern in SUBJECT_PATTERNS_BY_SECTION.items():
        if re.match(rf"({subject_pattern})\b", subject, re.IGNORECASE):
            return section
    return "Changed"


def _escape_markdown(text: str) -> str:
    """Return one line of Markdown that renders `text` literally, except that code spans are preserved."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text).split())
    escaped = CODE_OR_MARKUP_PATTERN.sub(lambda match: match[1] or f"\\{match[2]}", line)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)
