"""Converts a JSON Schema of any draft to the form that model APIs accept.

The result is draft 2020-12. It has no `$id` or anchor, each `$ref` names an entry of one `$defs` object, and each key
of `properties` matches `PROPERTY_KEY_PATTERN`. It accepts every value that the original accepts.
"""

import json
import re
from typing import Any, NoReturn
from urllib.parse import unquote

import jsonschema_rs
from jsonschema_rs import Draft4, Draft6, Draft7, Draft201909, Draft202012, Resolved

from gitflow_zoo.agents.providers.base import JsonObject
from gitflow_zoo.agents.tools.schema_keywords import ANNOTATION_KEYWORDS, add_keywords, upgrade_keywords
from gitflow_zoo.spec.diagnostics import truncate_middle
from gitflow_zoo.spec.key_order import KeyOrder
from gitflow_zoo.spec.parsing.decoding import check_depth
from gitflow_zoo.spec.schema_validation import find_schema_error

DEFINITION_PREFIX = "#/$defs/"
_ROOT_URI = "file:///schema"
_DRAFTS_BY_URI_PART = {
    "draft-04": Draft4,
    "draft-06": Draft6,
    "draft-07": Draft7,
    "2019-09": Draft201909,
    "2020-12": Draft202012,
}
_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_SCHEMA_KEYWORDS = (
    *("additionalProperties", "propertyNames", "unevaluatedProperties", "contentSchema"),
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
)
_SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")
_OBJECT_VALUED_KEYWORDS = ("const", "default", "dependentRequired")


class SchemaConversionError(ValueError):
    """A schema is invalid, or has no equivalent that model APIs accept."""


def convert_schema(schema: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Return the converted `schema`, and the `$defs` that belong at the root of the document that contains it."""
    declared_draft = _get_declared_draft(schema)
    messages = []
    # Many servers use an older draft's identifiers without declaring it.
    for draft in [declared_draft] if declared_draft else [Draft202012, Draft7, Draft4]:
        try:
            check_depth(schema)
            converted_schema, definitions = _SchemaConverter(schema, draft).convert_document()
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            messages.append(truncate_middle(str(error), 240))
            continue
        if message := find_schema_error(converted_schema | {"$defs": definitions}):
            raise SchemaConversionError(message.removesuffix("; correct it"))
        return converted_schema, definitions
    raise SchemaConversionError(messages[0])


def _get_declared_draft(schema: JsonObject) -> int | None:
    return next((draft for part, draft in _DRAFTS_BY_URI_PART.items() if part in str(schema.get("$schema"))), None)


def _refuse_retrieval(uri: str) -> NoReturn:
    raise LookupError("only references within the schema are supported")


class _SchemaConverter:
    def __init__(self, schema: JsonObject, draft: int) -> None:
        self._schema, self._draft = schema, draft
        self._key_order = KeyOrder()
        self._key_order.record_document(schema)
        self._names_by_target: dict[tuple[str, str], str] = {}
        self._definitions: JsonObject = {}
        self._pending_targets: list[tuple[str, Resolved]] = []

    def convert_document(self) -> tuple[JsonObject, JsonObject]:
        registry = jsonschema_rs.Registry([(_ROOT_URI, self._schema)], draft=self._draft, retriever=_refuse_retrieval)
        root = self._convert_subschema(self._schema, registry.resolver(_ROOT_URI), self._draft)
        while self._pending_targets:
            name, target = self._pending_targets.pop()
            contents = self._key_order.restore_order(target.contents)
            self._definitions[name] = self._convert_keywords(contents, target.resolver, target.draft)
        return root, self._definitions

    def _convert_subschema(self, node: Any, resolver: jsonschema_rs.Resolver, draft: int) -> Any:
        """Convert `node`, whose own `$id` and `$schema`, if any, override the `resolver` and `draft` of its parent."""
        if isinstance(node, dict):
            draft = _get_declared_draft(node) or draft
            schema_id = node.get("id" if draft == Draft4 else "$id")
            if isinstance(schema_id, str) and not schema_id.startswith("#") and not _ignores_siblings(node, draft):
                resolver = resolver.lookup(schema_id.partition("#")[0]).resolver
        return self._convert_keywords(node, resolver, draft)

    def _convert_keywords(self, node: Any, resolver: jsonschema_rs.Resolver, draft: int) -> Any:
        if not isinstance(node, dict):
            return node
        if _ignores_siblings(node, draft):
            node = {key: value for key, value in node.items() if key in ("$ref", *ANNOTATION_KEYWORDS)}
        result: JsonObject = {}
        references = []
        for key, value in upgrade_keywords(node, draft).items():
            if key in _REFERENCE_KEYWORDS:
                references.append(self._register_definition(str(value), resolver))
            elif key in _SCHEMA_KEYWORDS:
                result[key] = self._convert_subschema(value, resolver, draft)
            elif key in _SCHEMA_LIST_KEYWORDS and isinstance(value, list):
                result[key] = [self._convert_subschema(child, resolver, draft) for child in value]
            elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                result[key] = {name: self._convert_subschema(child, resolver, draft) for name, child in value.items()}
            elif key in _OBJECT_VALUED_KEYWORDS or not isinstance(value, dict):
                result[key] = value
        for reference in references:
            add_keywords(result, {"$ref": reference})
        return result

    def _register_definition(self, reference: str, resolver: jsonschema_rs.Resolver) -> str:
        """Schedule the target of `reference` for conversion, and return the reference to its entry in `$defs`."""
        target = resolver.lookup(reference)
        identity = target.resolver.base_uri, json.dumps(target.contents)
        if identity not in self._names_by_target:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", unquote(re.split("[/#]", reference)[-1]))[:50] or "root"
            while name in self._definitions:
                name = f"{name}_{len(self._definitions)}"
            self._names_by_target[identity], self._definitions[name] = name, None
            self._pending_targets.append((name, target))
        return DEFINITION_PREFIX + self._names_by_target[identity]


def _ignores_siblings(node: JsonObject, draft: int) -> bool:
    return "$ref" in node and draft <= Draft7
