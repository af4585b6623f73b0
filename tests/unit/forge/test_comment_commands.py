"""Tests the parsing and formatting of `/zoo` commands in comments."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from gitflow_zoo.core.events import RunStarted
from gitflow_zoo.core.signals import RunPlan, Signal
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.values import ForeachItem, Note
from gitflow_zoo.forge.slash_commands import SLASH_COMMAND_OPTIONS, format_slash_command, parse_slash_command
from gitflow_zoo.spec.model import Stage, Workflow

STAGES = {"map": Stage(kind="command"), "draft": Stage(kind="command", foreach="[]")}
STATE = State(
    RunStarted(run="r1", forge="github", plan=RunPlan(workflow=Workflow(id="w", stages=STAGES), source="", base=""))
)
STATE.tasks.add_task("draft", ForeachItem(name="intro", key="intro"))
BASE_SIGNAL = Signal(id="c1", kind="help", by="alice", time=datetime(2027, 1, 1, tzinfo=UTC))
HEAD_COMMIT = "a" * 40
property_settings = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def parse_comment(comment):
    return parse_slash_command(comment, STATE, BASE_SIGNAL)


@pytest.mark.parametrize(
    ("comment", "expected_fields"),
    [
        ("/zoo approve", {"kind": "approve"}),
        ("\ufeff/ZOO Approve MAP.\r\n", {"kind": "approve", "task": "map"}),
        (f"/zoo approve --head {HEAD_COMMIT} fine", {"kind": "approve", "head": HEAD_COMMIT, "text": "fine"}),
        ('/zoo reject maps aren\'t "done"  yet', {"kind": "reject", "text": 'maps aren\'t "done"  yet'}),
        ("/zoo reject draft/intro: too long", {"kind": "reject", "task": "draft/intro", "text": "too long"}),
        ("/zoo reject\r\nmap it\r\n\r\n  - 短く", {"kind": "reject", "text": "map it\n\n  - 短く"}),
        ("/zoo reject\n> a line\n\nis wrong", {"kind": "reject", "text": "> a line\n\nis wrong"}),
        ("/zoo reject\n```\n-- \n```", {"kind": "reject", "text": "```\n-- \n```"}),
        ("Too long.\n/zoo reject", {"kind": "reject", "text": "Too long."}),
        ("- one\n/zoo reject two", {"kind": "reject", "text": "- one\n\ntwo"}),
        ("/zoo reject map -m “too long”", {"kind": "reject", "task": "map", "text": "too long"}),
        ("/zoo deny and/or stop", {"kind": "deny", "text": "and/or stop"}),
        ("/zoo deny draft/intor", {"kind": "deny", "task": "draft/intor"}),
        ("/zoo continue --budget 12.5", {"kind": "continue", "budget": 12.5}),
        ("/zoo continue —Budget=$20", {"kind": "continue", "budget": 20}),
        ("/zoo resolve map --DONE", {"kind": "resolve", "task": "map", "outcome": "done"}),
        ("/zoo cancel map is wrong", {"kind": "cancel", "text": "map is wrong"}),
        (
            "/zoo rerun map --spec specs/b.yml -p n=3 --param 'a=b c' -p t=\"x y\" --base v2 go on",
            {"kind": "rerun", "task": "map", "spec": "specs/b.yml", "base": "v2", "text": "go on"}
            | {"params": {"n": "3", "a": "b c", "t": "x y"}},
        ),
    ],
)
def test_command_is_parsed_into_signal_fields(comment, expected_fields):
    assert parse_comment(comment) == replace(BASE_SIGNAL, **expected_fields)


EMAIL_TRAILERS = [
    "\nOn Mon, Jan 4, 2027 at 9:00 AM Bob ***@***.***> wrote:\n\n> /zoo cancel\n> —\n",
    "\nOn Mon, Jan 4, 2027 at 9:00 AM github-actions[bot] <\nnotifications@github.com> wrote:\n\n> /zoo cancel",
    "\nAm 04.01.2027 um 09:00 schrieb Bob <bob@example.com>:\n> /zoo cancel",
    "\nBob <bob@example.com> 于2027年1月4日写道：\n> /zoo cancel",
    "-- \nAlice\n/zoo cancel",
    "\nSent from my iPhone\n\n> On Jan 4, 2027, Bob wrote:\n> /zoo cancel",
    "\n-----Original Message-----\n\n/zoo cancel",
    "\n________________________________\nFrom: Bob ***@***.***>\nSent: Monday\n\n/zoo cancel",
]


@pytest.mark.parametrize("trailer", EMAIL_TRAILERS)
def test_email_trailer_is_excluded_from_notes_and_commands(trailer):
    assert parse_comment(f"/zoo reject Shorter.\n{trailer}") == replace(BASE_SIGNAL, kind="reject", text="Shorter.")
    assert parse_comment(f"Thanks.\n{trailer}") is None


@pytest.mark.parametrize(
    "notes",
    [
        "Fix the intro.\n\nOn line 4 you wrote:\n> line 4\n\nThat is false.",
        "This is false.\n\nOn line 2027 you wrote:\n> line 4",
        "Two things\n--\nfirst",
        "Wrong sender.\nFrom: Ada <ada@example.com>\nTo: all",
        "Tell ada@example.com this:\n> Hello",
        "Two things.\nSent from my phone it looks broken",
        "Drop this line:\nSent from my iPhone\nand keep the rest.",
        "See below.\n\nOn Mon, Jan 4, 2027, Bob <bob@example.com> wrote:\n> Done.\n\nIt is not.",
    ],
)
def test_text_resembling_email_trailer_is_kept(notes):
    assert parse_comment(f"/zoo reject {notes}").text == notes


@pytest.mark.parametrize(
    ("arguments", "expected_task", "expected_text"),
    [
        ("map the coast", None, "map the coast"),
        ("draft is too long", None, "draft is too long"),
        ("draft/intro is too long", "draft/intro", "draft/intro is too long"),
        ("draft/intro: too long", "draft/intro", "too long"),
        ("draft\nToo long.", "draft", "Too long."),
        (f"draft --head {HEAD_COMMIT}", "draft", ""),
    ],
)
def test_sentence_on_gate_pull_request_keeps_first_word_that_matches_task_id(
    monkeypatch, arguments, expected_task, expected_text
):
    review = GateReview(
        gate="draft", stage="draft", branch="b", head="", first_commit="", timer_started_at=BASE_SIGNAL.time
    )
    monkeypatch.setitem(STATE.reviews_by_branch, "b", review)
    signal = parse_slash_command(f"/zoo reject {arguments}", STATE, replace(BASE_SIGNAL, branch="b"))
    assert (signal.kind, signal.task, signal.text) == ("reject", expected_task, expected_text)


@pytest.mark.parametrize(
    "comment",
    [
        "> /zoo cancel",
        "> Bob said\n/zoo cancel",
        "```\n/zoo cancel\n```",
        "~~~\n/zoo cancel",
        "````\n```\n/zoo cancel\n```\n````",
        "    /zoo cancel",
        "`/zoo cancel`",
        "Try `\n/zoo cancel\n` later",
        "<!--\n/zoo cancel\n-->",
        "You could say /zoo cancel",
        "/zoology cancel",
    ],
)
def test_quoted_or_embedded_command_is_ignored(comment):
    assert parse_comment(comment) is None


@pytest.mark.parametrize(
    ("comment", "expected_hint"),
    [
        ("/zoo aprove", "Did you mean /zoo approve?"),
        ("/zoo", "the commands"),
        ("/zoo rerun", "Name the task"),
        ("/zoo rerun map -p n", "NAME=VALUE"),
        ("/zoo rerun map again --base v2", "Put --base before the notes"),
        ("/zoo resolve map", "--done"),
        ("/zoo resolve map --done --fail", "Choose one"),
        ("/zoo continue --budget", "needs a value"),
        ("/zoo continue --budget nan", "US dollars"),
        ("/zoo continue --budget 1e999", "US dollars"),
        ("/zoo continue --budgte 5", "It takes --budget"),
        ("/zoo approve --head main", "full id"),
    ],
)
def test_malformed_command_yields_help_signal_with_hint(comment, expected_hint):
    signal = parse_comment(comment)
    assert signal.kind == "help"
    assert expected_hint in signal.text


SYNTAX_FRAGMENTS = [
    "/zoo ",
    "\n",
    " ",
    "> ",
    "```",
    "~~~",
    "note",
    "-- ",
    "-p ",
    "--",
    "=",
    '"',
    "'",
    "\\",
    "map",
    "@bob ",
    "#1",
]
syntax_texts = st.lists(
    st.sampled_from([*SYNTAX_FRAGMENTS, *SLASH_COMMAND_OPTIONS]) | st.text(max_size=3), max_size=12
).map("".join)
note_texts = syntax_texts.map(lambda text: text.replace("\r", ""))


@property_settings
@given(st.sampled_from(list(SLASH_COMMAND_OPTIONS)), syntax_texts)
def test_arbitrary_arguments_yield_same_subcommand_or_help(subcommand, text):
    signal = parse_comment(f"/zoo {subcommand} {text}")
    assert signal is None or signal.kind in (subcommand, "help")


@st.composite
def generate_signals(draw):
    kind = draw(st.sampled_from(list(SLASH_COMMAND_OPTIONS)))
    task_ids = st.sampled_from(["map", "draft/intro"])
    notes = st.builds(Note, text=note_texts, by=st.just("alice"), path=syntax_texts, line=st.none() | st.integers(1, 9))
    field_strategies_by_kind = {
        "approve": {"task": st.none() | task_ids, "head": st.just(HEAD_COMMIT)},
        "reject": {"task": st.none() | task_ids, "comments": st.lists(notes, max_size=2).map(tuple)},
        "continue": {"budget": st.none() | st.floats(0, 1e20)},
        "rerun": {
            "task": task_ids,
            "spec": syntax_texts,
            "base": syntax_texts,
            "params": st.dictionaries(st.just("n"), syntax_texts),
        },
        "resolve": {"task": task_ids, "outcome": st.sampled_from(["done", "retry", "fail"])},
    }
    text = draw(note_texts)
    fields = draw(st.fixed_dictionaries(field_strategies_by_kind.get(kind, {})))
    return replace(BASE_SIGNAL, kind=kind, text=text, **fields)


@property_settings
@given(generate_signals())
def test_formatted_command_round_trips_without_mentions(signal):
    comment = format_slash_command(signal)
    assert parse_comment(comment) == signal
    text_outside_fences = "".join(token.content for token in MarkdownIt().parse(comment) if token.type != "fence")
    assert not set(text_outside_fences) & set("@#<")
