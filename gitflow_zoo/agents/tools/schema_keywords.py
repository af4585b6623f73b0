"""Rewrites the keywords of one schema object, but not those of its subschemas, for draft 2020-12 and model APIs."""

import re

from jsonschema_rs import Draft6, Draft7, Draft201909, Draft202012

from gitflow_zoo.agents.providers.base import JsonObject

PROPERTY_KEY_PATTERN = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
ANNOTATION_KEYWORDS = ("title", "description", "default", "examples")
_IDENTIFYING_KEYWORDS = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary")
_FIRST_DRAFT_BY_KEYWORD = {
    **dict.fromkeys(("const", "contains", "propertyNames"), Draft6),
    **dict.fromkeys(("if", "then", "else"), Draft7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), Draft201909),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), Draft201909),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), Draft202012),
}
"""An earlier draft ignores these keywords, so keeping them would reject values that it accepts."""


def upgrade_keywords(node: JsonObject, draft: int) -> JsonObject:
    """Return the keywords of `node`, which is written in `draft`, in their 2020-12 form and without identifiers."""
    schema = {
        key: value
        for key, value in node.items()
        if key not in _IDENTIFYING_KEYWORDS
        and draft >= _FIRST_DRAFT_BY_KEYWORD.get(key, 0)
        and (value is not None or key in ("const", "default"))
    }
    if isinstance(schema.get("required"), bool):  # The syntax of draft 3.
        del schema["required"]
    additional_items = schema.pop("additionalItems", True)
    if isinstance(schema.get("items"), list):
        if prefix_items := schema.pop("items"):
            schema["prefixItems"] = prefix_items
        schema["items"] = additional_items
    _upgrade_exclusive_bounds(schema)
    _upgrade_dependencies(schema)
    _move_unsupported_property_keys(schema)
    return schema


def add_keywords(schema: JsonObject, keywords: JsonObject) -> None:
    """Make `schema` also require `keywords`, which it may already have with other values."""
    if schema.keys().isdisjoint(keywords):
        schema.update(keywords)
    elif isinstance(conjuncts := schema.get("allOf", []), list):
        schema["allOf"] = [*conjuncts, keywords]


def _upgrade_exclusive_bounds(schema: JsonObject) -> None:
    for bound, exclusive_bound in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive_bound), bool) and schema.pop(exclusive_bound) and bound in schema:
            schema[exclusive_bound] = schema.pop(bound)


def _upgrade_dependencies(schema: JsonObject) -> None:
    if isinstance(schema.get("dependencies"), dict):
        keywords: JsonObject = {}
        for name, dependency in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
            keywords.setdefault(keyword, {})[name] = dependency
        add_keywords(schema, keywords)


def _move_unsupported_property_keys(schema: JsonObject) -> None:
    """Replace each property whose key the API rejects with a pattern that matches only that key."""
    properties, patterns = schema.get("properties"), schema.get("patternProperties", {})
    if not isinstance(properties, dict) or not isinstance(patterns, dict):
        return
    schema["properties"] = {}
    for name, subschema in properties.items():
        if PROPERTY_KEY_PATTERN.fullmatch(name):
            schema["properties"][name] = subschema
            continue
        # `re.escape` also escapes characters, such as a space, that an ECMAScript pattern must not.
        pattern = "^" + re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", name) + "$"
        patterns = patterns | {pattern: {"allOf": [patterns[pattern], subschema]} if pattern in patterns else subschema}
        schema["patternProperties"] = patterns
