"""Removes the references and combinators from the top level of a tool's schema, where model APIs reject them."""

import json
from typing import Any

from gitflow_zoo.agents.providers.base import JsonObject
from gitflow_zoo.agents.tools.schema_conversion import DEFINITION_PREFIX, SchemaConversionError

_DESCRIBED_KEYWORDS = ("anyOf", "oneOf", "not", "enum", "const")
_REMOVED_KEYWORDS = (*_DESCRIBED_KEYWORDS, "$ref", "allOf", "unevaluatedProperties")


def flatten_object_schema(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Return an object schema that accepts every object that the converted `schema` accepts.

    The constraints that it cannot express are quoted in its description.
    """
    flattener = _SchemaFlattener(definitions)
    try:
        result = flattener.flatten_schema(schema)
    except RecursionError:
        raise SchemaConversionError("its top level references itself") from None
    if result is None:
        raise SchemaConversionError("it accepts no object")
    if flattener.removed_constraints:
        constraints = " and ".join(json.dumps(item, ensure_ascii=False) for item in flattener.removed_constraints)
        result["description"] = f"{result.get('description', '')} The arguments must match {constraints}.".lstrip()
    return result


class _SchemaFlattener:
    def __init__(self, definitions: JsonObject) -> None:
        self.removed_constraints: list[JsonObject] = []
        self._definitions = definitions
        self._results_by_node: dict[tuple[int, bool], JsonObject | None] = {}

    def flatten_schema(self, schema: Any, is_alternative: bool = False) -> JsonObject | None:
        """Return the flat form of `schema`, or None if it accepts no object."""
        # Without this cache, shared definitions would take exponential time.
        cache_key = id(schema), is_alternative
        if cache_key not in self._results_by_node:
            self._results_by_node[cache_key] = self._compute_flat_schema(schema, is_alternative)
        return self._results_by_node[cache_key]

    def _compute_flat_schema(self, schema: Any, is_alternative: bool) -> JsonObject | None:
        if isinstance(schema, bool):
            return {"type": "object", "properties": {}} if schema else None
        if "object" not in schema.get("type", "object"):
            return None
        if not is_alternative and (constraints := {key: schema[key] for key in _DESCRIBED_KEYWORDS if key in schema}):
            self.removed_constraints.append(constraints)
        targets = [self._definitions[schema["$ref"].removeprefix(DEFINITION_PREFIX)]] if "$ref" in schema else []
        conjuncts = [self.flatten_schema(child, is_alternative) for child in (*targets, *schema.get("allOf", ()))]
        for alternatives in filter(None, map(schema.get, ("anyOf", "oneOf"))):
            flat_alternatives = [self.flatten_schema(child, is_alternative=True) for child in alternatives]
            conjuncts.append(_merge_alternatives(list(filter(None, flat_alternatives))))
        result = {key: value for key, value in schema.items() if key not in _REMOVED_KEYWORDS}
        result |= {"type": "object", "properties": schema.get("properties", {})}
        for conjunct in conjuncts:
            if conjunct is None:
                return None
            _merge_conjunct(result, conjunct)
        return result


def _merge_conjunct(schema: JsonObject, conjunct: JsonObject) -> None:
    """Add the properties of `conjunct` to `schema`. A property that both declare keeps the definition in `schema`."""
    for keyword in "properties", "patternProperties":
        if keyword in conjunct:
            entries = schema.get(keyword, {})
            schema[keyword] = entries | {key: value for key, value in conjunct[keyword].items() if key not in entries}
    if conjunct.get("required"):
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *conjunct["required"]]))
    for keyword in "additionalProperties", "description":
        if keyword in conjunct:
            schema.setdefault(keyword, conjunct[keyword])


def _merge_alternatives(alternatives: list[JsonObject]) -> JsonObject | None:
    """Return a flat schema that accepts every object that one of `alternatives` accepts, or None if there are none."""
    if not alternatives:
        return None
    properties = {}
    for name in dict.fromkeys(name for alternative in alternatives for name in alternative["properties"]):
        variants = [
            alternative["properties"][name] for alternative in alternatives if name in alternative["properties"]
        ]
        if any(name not in alternative["properties"] and not _is_closed(alternative) for alternative in alternatives):
            variants.append({})
        # Unlike their JSON, `True` and `1` are equal.
        variants = list({json.dumps(variant): variant for variant in variants}.values())
        properties[name] = variants[0] if len(variants) == 1 else {"anyOf": variants}
    required_lists = [alternative.get("required", ()) for alternative in alternatives]
    required_names = [name for name in required_lists[0] if all(name in names for names in required_lists)]
    closed_keywords = {"additionalProperties": False} if all(map(_is_closed, alternatives)) else {}
    return {"properties": properties, "required": required_names, **closed_keywords}


def _is_closed(schema: JsonObject) -> bool:
    return schema.get("additionalProperties") is False and not schema.get("patternProperties")
