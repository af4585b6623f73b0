"""Parse `/zoo` comments into signals, and format signals as comments.

    /zoo VERB [TASK] [OPTION]… [NOTES]

Notes may continue on further lines. `format_slash_command` puts them in code fences, so that they cannot mention
anyone and are parsed back exactly."""

import difflib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from gitflow_zoo.core.signals import Signal, SignalKind
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import Note
from gitflow_zoo.spec.parsing.decoding import decode_json
lazy from gitflow_zoo.forge.slash_command_finder import find_slash_command

SLASH_COMMAND_OPTIONS: dict[SignalKind, tuple[str, ...]] = {
    "approve": ("--head",),
    "reject": ("--head",),
    "deny": ("--head",),
    "answer": (),
    "continue": ("--budget",),
    "rerun": ("--spec", "--base", "-p", "--param"),
    "update": (),
    "resolve": ("--done", "--retry", "--fail"),
    "cancel": (),
    "sync": (),
}
_KINDS_REQUIRING_TASK = ("rerun", "resolve")
_KINDS_ACCEPTING_TASK = ("approve", "reject", "deny", "answer", *_KINDS_REQUIRING_TASK)

_QUOTED_PATTERN = r""""(?:[^"\\]|\\.)*"|'[^']*'|“[^“”]*”"""
_WORD_PATTERN = re.compile(rf"""\s*((?:[^\s="'“]+=){{0,2}}(?:{_QUOTED_PATTERN})(?!\S)|\S+)""")
# Autocorrect on phones replaces two hyphens with a dash.
_OPTION_PATTERN = re.compile(r"(?:(--|[–—])([a-z][a-z-]*)|(-[a-z]))(?:=(.*))?", re.IGNORECASE)
_FENCED_NOTE_PATTERN = re.compile(r"(~{3,})note( [^\n]*)?\n(.*?)\n\1(?:\n+|\Z)", re.DOTALL)


class _CommandSyntaxError(Exception):
    """A command is malformed. The message is shown to its author as a hint."""


class _NoteLocation(msgspec.Struct, omit_defaults=True):
    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    commit: str | None = None


def parse_slash_command(comment: str, state: State, signal_template: Signal) -> Signal | None:
    """Return `signal_template` with the fields of the command in `comment`, or None if there is no command.

    A malformed command gives a signal of kind `help`, with a hint as its text.
    """
    if "/zoo" not in comment.lower():
        return None
    match = find_slash_command(comment)
    if match is None:
        return None
    try:
        fields, line_remainder = _parse_command_line(match.command_line, state, signal_template.branch is not None)
    except _CommandSyntaxError as error:
        unknown_command = "" if match.name in (*SLASH_COMMAND_OPTIONS, "help") else match.name
        return replace(signal_template, kind="help", text=str(error), unknown_command=unknown_command)
    notes = f"{line_remainder}\n{match.text_after}".strip("\n").rstrip()
    text, comments = _parse_fenced_notes(notes, signal_template.by) or (notes, ())
    text = "\n\n".join(part for part in (match.text_before.strip("\n").rstrip(), fields.pop("text", ""), text) if part)
    return replace(signal_template, **fields, text=text, comments=comments)


def format_slash_command(signal: Signal) -> str:
    """Return the comment that `parse_slash_command` parses as `signal`."""
    words = ["/zoo", signal.kind, *([_quote_value(signal.task)] if signal.task else [])]
    option_values = {"--head": signal.head, "--budget": signal.budget, "--spec": signal.spec, "--base": signal.base}
    for option in SLASH_COMMAND_OPTIONS[signal.kind]:
        if option_values.get(option) is not None:
            words += [option, _quote_value(str(option_values[option]))]
    words += [f"-p {name}={_quote_value(value)}" for name, value in signal.params.items()]
    words += [f"--{signal.outcome}"] if signal.outcome else []
    blocks = [_format_fenced_note("", signal.text)] if signal.text else []
    for note in signal.comments:
        location = _NoteLocation(note.path, note.line, note.start_line, note.commit)
        blocks.append(_format_fenced_note(f" {json.dumps(msgspec.to_builtins(location))}", note.text))
    return "\n\n".join([" ".join(words), *blocks])


def _parse_command_line(line: str, state: State, is_on_pull_request: bool) -> tuple[dict[str, Any], str]:
    """Parse `line`, the text after `/zoo`, and return the signal's fields and the unparsed remainder.

    `is_on_pull_request` is true if the comment is on the pull request of a gate or of the delivery.
    """
    words = _WORD_PATTERN.finditer(line.rstrip())
    verb = next(words, None)
    kind = _parse_kind(verb[1] if verb else "")
    fields: dict[str, Any] = {"kind": kind}
    line_remainder = ""
    is_task_optional = len(state.tasks.list_asking_tasks()) < 2 if kind == "answer" else is_on_pull_request
    for word in words:
        if _OPTION_PATTERN.fullmatch(word[1]):
            _parse_option(kind, word[1], words, fields)
            continue
        accepts_task = kind in _KINDS_ACCEPTING_TASK and "task" not in fields
        task_id = _resolve_task_id(word[1], kind, state) if accepts_task else None
        next_word = _WORD_PATTERN.match(line, word.end())
        # If the task is optional, the first word of a sentence stays in the notes.
        begins_notes = (
            is_task_optional
            and kind not in _KINDS_REQUIRING_TASK
            and next_word
            and not _OPTION_PATTERN.fullmatch(next_word[1])
        )
        if task_id and not (begins_notes and "/" not in task_id):
            fields["task"] = task_id
            if not begins_notes or word[1].endswith(":"):
                continue
        line_remainder = line[word.start(1) :]
        break
    options_in_notes = (word[1] for word in words if _parse_option_name(word[1]) in SLASH_COMMAND_OPTIONS[kind])
    if misplaced_option := next(options_in_notes, None):
        raise _CommandSyntaxError(
            f"Put {misplaced_option[:40]} before the notes or, if it is part of them, start the notes on a new line."
        )
    if kind in _KINDS_REQUIRING_TASK and "task" not in fields:
        raise _CommandSyntaxError(f"Name the task: /zoo {kind} TASK")
    if kind == "resolve" and "outcome" not in fields:
        raise _CommandSyntaxError("Specify the task's outcome: /zoo resolve TASK --done, --retry or --fail")
    return fields, line_remainder


def _parse_kind(word: str) -> SignalKind:
    word = word.lower().rstrip(".,:;!")
    for kind in SLASH_COMMAND_OPTIONS:
        if kind == word:
            return kind
    if word in ("", "help"):
        raise _CommandSyntaxError("These are the commands.")
    suggestions = difflib.get_close_matches(word[:40], SLASH_COMMAND_OPTIONS, 1)
    raise _CommandSyntaxError(
        f"There is no command {word[:40]!r}." + (f" Did you mean /zoo {suggestions[0]}?" if suggestions else "")
    )


def _resolve_task_id(word: str, kind: SignalKind, state: State) -> str | None:
    """Return the task id that `word` refers to, or None if `word` is the start of the notes."""
    word = _unquote_value(word)
    if state.tasks.get_group_or_task(word):
        return word
    normalized_id = word.strip("`.,:;").casefold()
    tasks_by_id = {task.id.casefold(): task for task in (*state.tasks, *state.tasks.groups.values())}
    if normalized_id in tasks_by_id:
        return tasks_by_id[normalized_id].id
    # Return a mistyped item id as it is, so that the engine rejects it as an unknown task.
    # If it were parsed as notes, the decision would apply to all items of the stage.
    stage_id, slash, _ = normalized_id.partition("/")
    is_item = slash and stage_id in tasks_by_id and state.tasks.is_foreach_parent(tasks_by_id[stage_id])
    return word if is_item or kind in _KINDS_REQUIRING_TASK else None


def _parse_option_name(word: str) -> str | None:
    match = _OPTION_PATTERN.fullmatch(word)
    return (match[3] or f"--{match[2]}").lower() if match else None


def _parse_option(kind: SignalKind, word: str, words: Iterator[re.Match[str]], fields: dict[str, Any]) -> None:
    """Store the option `word` in `fields`. Unless it is a flag or has `=VALUE`, take its value from `words`."""
    option, (_, separator, value) = _parse_option_name(word), word.partition("=")
    if (kind, option) == ("approve", "--all"):
        raise _CommandSyntaxError("A comment approves one gate. To approve all, run `zoo approve RUN --all`.")
    if option is None or option not in (*SLASH_COMMAND_OPTIONS[kind], "-m"):
        options_hint = f"It takes {', '.join(SLASH_COMMAND_OPTIONS[kind])}. " if SLASH_COMMAND_OPTIONS[kind] else ""
        raise _CommandSyntaxError(
            f"/zoo {kind} has no option {word[:40]}. {options_hint}"
            "If this word is part of the notes, start them on a new line."
        )
    if kind == "resolve" and option != "-m":
        if fields.setdefault("outcome", option[2:]) != option[2:]:
            raise _CommandSyntaxError("Choose one of --done, --retry and --fail.")
        return
    if not separator:
        next_word = next(words, None)
        if next_word is None:
            raise _CommandSyntaxError(f"{option} needs a value.")
        value = next_word[1]
    if option in ("-p", "--param"):
        name, separator, param_value = _unquote_value(value).partition("=")
        if not (name and separator):
            raise _CommandSyntaxError(f"Write a param as {option} NAME=VALUE.")
        fields.setdefault("params", {})[name] = _unquote_value(param_value)
    else:
        fields["text" if option == "-m" else option[2:]] = _parse_option_value(option, _unquote_value(value))


def _parse_option_value(option: str, value: str) -> str | float:
    if option == "--budget":
        amount = re.fullmatch(r"\$?((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?)", value)
        if not amount or not math.isfinite(float(amount[1])):
            raise _CommandSyntaxError("Give the budget in US dollars, as in --budget 12.50")
        return float(amount[1])
    if option == "--head" and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", value):
        raise _CommandSyntaxError("Give --head the full id of a commit.")
    return value


def _quote_value(value: str) -> str:
    """Quote `value` as a single word that contains no mention, issue reference or markup."""
    if re.fullmatch(r"\w[\w./+-]*", value):
        return value
    return re.sub(r"[@#<>`\[&:]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value))


def _unquote_value(word: str) -> str:
    if not re.fullmatch(_QUOTED_PATTERN, word):
        return word
    try:
        return msgspec.json.decode(word, type=str)
    except msgspec.DecodeError:
        return word[1:-1]


def _format_fenced_note(info_suffix: str, text: str) -> str:
    fence = "~" * max([3, *(len(tildes) + 1 for tildes in re.findall("~+", text))])
    return f"{fence}note{info_suffix}\n{text}\n{fence}"


def _parse_fenced_notes(notes: str, author: str) -> tuple[str, tuple[Note, ...]] | None:
    """Return the text and the line comments in `notes`, or None if it is not in `format_slash_command`'s format."""
    text, comments, position = "", [], 0
    while position < len(notes):
        block = _FENCED_NOTE_PATTERN.match(notes, position)
        if block is None or (position and not block[2]):
            return None
        position = block.end()
        if not block[2]:
            text = block[3]
            continue
        try:
            location = decode_json(block[2], _NoteLocation)
        except msgspec.DecodeError:
            return None
        comments.append(Note(text=block[3], by=author, **msgspec.structs.asdict(location)))
    return text, tuple(comments)
