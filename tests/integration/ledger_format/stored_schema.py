"""The schema of everything that a run stores, in stored names only, so that renaming Python code does not change it.

To record a new format: python -m tests.integration.ledger_format.stored_schema
"""

from pathlib import Path

import msgspec
from msgspec import inspect

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.signals import Signal

LATEST_RELEASED_FORMAT = 1


def require_unreleased_format():
    if ev.LEDGER_FORMAT_VERSION <= LATEST_RELEASED_FORMAT:
        raise SystemExit(f"Format {ev.LEDGER_FORMAT_VERSION} is released. Raise LEDGER_FORMAT_VERSION first.")


def get_schema_path(format_version):
    return Path(__file__).with_name(f"format-{format_version}.schema.txt")


def describe_type(path, type_info):
    """Yield one line for each field, default value and type alternative below `path`."""
    match type_info:
        case inspect.StructType():
            path += f"<{type_info.tag}>" if type_info.tag else ""
            for field in type_info.fields:
                field_path = f"{path}.{field.encode_name}"
                default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                yield f"{field_path} = {'required' if field.required else msgspec.json.encode(default).decode()}"
                yield from describe_type(field_path, field.type)
        case inspect.UnionType():
            for alternative in type_info.types:
                yield from describe_type(path, alternative)
        case inspect.LiteralType():
            yield from (f"{path}: {value!r}" for value in type_info.values)
        case inspect.DictType():
            yield from describe_type(f"{path}{{}}", type_info.value_type)
        case inspect.CollectionType():
            yield from describe_type(f"{path}[]", type_info.item_type)
        case _:
            yield f"{path}: {type(type_info).__name__}"


def describe_stored_types():
    """Return the schema's lines. A plan is stored by several events and by signals, and is described once."""
    lines = [
        *describe_type("event", inspect.type_info(ev.AnyEvent)),
        *describe_type("signal", inspect.type_info(Signal)),
    ]
    return {"plan." + line.partition(".plan.")[2] if ".plan." in line else line for line in lines}


if __name__ == "__main__":
    require_unreleased_format()
    schema_text = "".join(f"{line}\n" for line in sorted(describe_stored_types()))
    get_schema_path(ev.LEDGER_FORMAT_VERSION).write_text(schema_text)
