"""Gated specs for the forge tests, and queries on the events of their runs."""

from gitflow_zoo.core import events as ev

GATE_BRANCH = "zoo/r1/gate/draft"
DRAFT_SCRIPT = """
echo draft >> "$HOME/trace"
{ echo "Round $ZOO_ROUND"; echo Tides rise.; echo Tides fall.; cat "$ZOO_REVIEW_NOTES"; } > "$ZOO_OUTPUT_DRAFT"
"""
PUBLISH_SCRIPT = 'echo publish >> "$HOME/trace"; cp "$ZOO_INPUT_DRAFT" "$ZOO_OUTPUT_FINAL"'


def build_gated_spec(members=(), pace="auto", once=False, **gate_options):
    """Return a spec with a gated `draft` stage, whose output includes its review notes, and a `publish` stage."""
    return {
        "pace": pace,
        "artifacts": {"draft": "draft.md", "final": "final.md"},
        "roles": {"editor": {"kind": "human"} | ({"members": list(members)} if members else {})},
        "gates": {"review": {"approver": "editor", **gate_options}},
        "stages": {
            "draft": {"run": DRAFT_SCRIPT, "outputs": ["draft"], "gate": "review"},
            "publish": {"run": PUBLISH_SCRIPT, "inputs": ["draft"], "outputs": ["final"], "once": once},
        },
    }


def build_per_item_gate_spec(item_count):
    """Return a spec with a gate for each item. Item N, counted from 0, uses the branch `zoo/r1/gate/draft/N`."""
    stage = {"run": DRAFT_SCRIPT, "foreach": str(list(range(item_count))), "outputs": ["draft"], "gate": "review"}
    overrides = {"artifacts": {"draft": "drafts/{{ key }}.md"}, "stages": {"draft": stage}}
    return build_gated_spec(per_item=True) | overrides


def build_line_comment(line_number, body, **location):
    return {"path": "draft.md", "line": line_number, "body": body, **location}


def filter_events(state, event_type):
    return [event for event in state.events if isinstance(event, event_type)]


def get_rejection_comments(state):
    """Return the texts of the line comments, as one list for each rejection."""
    return [[comment.text for comment in event.comments] for event in filter_events(state, ev.GateRejected)]


LETTER_SPEC = """
artifacts: {letter: letter.txt}
gates: {review: {}}
stages:
  write: {run: echo Dear Sir > letter.txt, outputs: [letter], gate: review}
"""

DELETION_SPEC = """
artifacts: {code: ./}
gates: {review: {}}
stages:
  write: {run: rm -f old.txt; echo "round $ZOO_ROUND" > new.txt, outputs: [code], gate: review}
"""
