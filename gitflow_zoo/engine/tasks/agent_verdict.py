"""Parsing of the verdict that an agent review produces."""

from typing import Literal

import msgspec

from gitflow_zoo.core.values import flatten_artifacts
from gitflow_zoo.engine.tasks.attempt import AttemptResult
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.trees import TreeStore
from gitflow_zoo.spec.artifact_content import parse_artifact_file
from gitflow_zoo.spec.parsing.decoding import decode_json


class AgentVerdict(msgspec.Struct):
    decision: Literal["approve", "reject", "deny"]
    notes: str = ""


def read_agent_verdict(trees: TreeStore, result: AttemptResult) -> AgentVerdict:
    """Return the verdict in `result`. Raise `Refused` if the attempt failed or has no valid verdict."""
    outcome = result.outcome
    if outcome.status != "ok":
        raise Refused(outcome.reason)
    ((path, entry),) = flatten_artifacts(result.outputs).items()
    if result.problems and (entry or result.has_leaked_secret):
        raise Refused("; ".join(result.problems))
    try:
        # A command agent may print its verdict instead of writing the file.
        raw_verdict = (
            parse_artifact_file(path, trees.read_content(entry))
            if entry
            else decode_json(outcome.process_output, object)
        )
        return msgspec.convert(raw_verdict, AgentVerdict)
    except ValueError as error:
        raise Refused(f"it gave no valid verdict ({error})") from None
