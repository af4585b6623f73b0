"""JSON Schemas that give editors completion for specs and for `zoo.yml`."""

from typing import Any

from gitflow_zoo.spec.parsing.key_definitions import CATALOG_DOCUMENT, SPEC_DOCUMENT

_JSON_SCHEMA_DIALECT = "http://json-schema.org/draft-07/schema#"


def build_spec_schema() -> dict[str, Any]:
    return {"$schema": _JSON_SCHEMA_DIALECT, "title": "A gitflow-zoo spec", **SPEC_DOCUMENT.build_json_schema()}


def build_catalog_schema() -> dict[str, Any]:
    return {
        "$schema": _JSON_SCHEMA_DIALECT,
        "title": "The agents of gitflow-zoo (zoo.yml)",
        **CATALOG_DOCUMENT.build_json_schema(),
    }
