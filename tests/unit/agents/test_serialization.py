"""A written JSON or YAML file holds exactly the model's value, whatever the existing layout."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gitflow_zoo.agents.tools.json_layout import JsonDocument
from gitflow_zoo.agents.tools.serialization import serialize_content

TRIVIA = ["", "", " ", "\n\t", " // c\n", "/* c */", " /* c\n */ "]


def build_container_strategy(strings):
    def wrap_items(items):
        return st.lists(items, max_size=3) | st.dictionaries(strings, items, max_size=3)

    return wrap_items(st.recursive(st.none() | st.booleans() | st.integers(0, 2) | strings, wrap_items, max_leaves=6))


CONTAINERS = build_container_strategy(st.sampled_from("ab"))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(CONTAINERS, CONTAINERS, st.randoms())
def test_rendered_document_holds_new_value(old_value, new_value, random):
    text = re.sub(r"[][{},:]", lambda m: random.choice(TRIVIA) + m[0] + random.choice(TRIVIA), json.dumps(old_value))
    document = JsonDocument(text)
    assert document.render_value(old_value) == text
    uncommented_text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", document.render_value(new_value))
    assert json.dumps(json.loads(uncommented_text)) == json.dumps(new_value)


@pytest.mark.parametrize(
    ("text", "value", "expected_text"),
    [
        ('["a", "b"]', ["x", "a", "b"], '["x", "a", "b"]'),
        ('{"a":1,"b":2}', {"a": 1, "c": {"d": 3}}, '{"a":1,"c": {"d": 3}}'),
        ("[\n  1, // one\n  2 // two\n]", [2, 3], "[\n  2, // two\n  3\n]"),
        ('[\n  {"id": 1},\n\n  {"id": 2}\n]', [{"id": 1}, {"id": 3}], '[\n  {"id": 1},\n\n  {"id": 3}\n]'),
        ('{ // top\n  "a": 1\n}', {"b": 2, "a": 1}, '{ // top\n  "b": 2,\n  "a": 1\n}'),
        ('{"url": "http://a/*b*/"}', {"url": "http://a/*b*/"}, '{"url": "http://a/*b*/"}'),
    ],
)
def test_unchanged_members_keep_their_text(text, value, expected_text):
    assert JsonDocument(text).render_value(value) == expected_text


@pytest.mark.parametrize("text", ["", "1", "[1 2]", "[,]", "{1: 2}", '{"a"}', "[1] x", "[/* 1]", "[" * 5000])
def test_invalid_document_is_rejected(text):
    with pytest.raises(ValueError):
        JsonDocument(text)


@settings(derandomize=True, database=None, deadline=None)
@given(build_container_strategy(st.text(" \t\r\n\x85\u2028#:-'1e.é")))
def test_yaml_holds_value(value):
    assert yaml.safe_load(serialize_content(value, {}, is_yaml=True, existing_text="")) == value
