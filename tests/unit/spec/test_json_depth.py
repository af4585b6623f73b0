"""Untrusted JSON is limited by an explicit depth, because the parsers accept far more than Python code can traverse."""

import msgspec
import pytest

from gitflow_zoo.agents.providers.tool_arguments import parse_tool_arguments
from gitflow_zoo.agents.tools.serialization import serialize_content
from gitflow_zoo.engine.operations.dispatch_inputs import EXTRA_PARAMS_INPUT, decode_dispatch_inputs
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.parsing.decoding import MAX_NESTING_DEPTH, decode_json
from gitflow_zoo.spec.templates.evaluation import parse_list_literal

EXCESSIVE_DEPTHS = [MAX_NESTING_DEPTH + 1, 5_000, 1_000_000]


def build_nested_list(depth):
    return "[" * depth + "]" * depth


def test_json_at_the_depth_limit_is_decoded():
    text = build_nested_list(MAX_NESTING_DEPTH)
    assert msgspec.json.encode(decode_json(text, object)).decode() == text


@pytest.mark.parametrize("depth", EXCESSIVE_DEPTHS)
def test_json_past_the_depth_limit_is_a_decode_error(depth):
    with pytest.raises(msgspec.DecodeError, match="more than 100"):
        decode_json(build_nested_list(depth), object)


@pytest.mark.parametrize("depth", EXCESSIVE_DEPTHS)
def test_deep_list_literal_is_not_evaluated_as_json(depth):
    assert parse_list_literal(build_nested_list(depth)) is None


@pytest.mark.parametrize("depth", EXCESSIVE_DEPTHS)
def test_deep_dispatch_input_is_refused(depth):
    with pytest.raises(Refused, match="more than 100"):
        decode_dispatch_inputs({EXTRA_PARAMS_INPUT: f'{{"name": {build_nested_list(depth)}}}'})


@pytest.mark.parametrize("depth", EXCESSIVE_DEPTHS)
def test_deep_tool_argument_is_invalid(depth):
    with pytest.raises(ValueError, match="more than 100"):
        parse_tool_arguments(f'{{"value": {build_nested_list(depth)}}}')


@pytest.mark.parametrize("depth", EXCESSIVE_DEPTHS)
def test_deep_json_output_is_not_indented(depth):
    text = build_nested_list(depth)
    for schema in None, {"type": "array"}:
        assert serialize_content(text, schema, is_yaml=False, existing_text="") == text
