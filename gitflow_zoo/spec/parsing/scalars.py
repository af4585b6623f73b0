"""Parsing of booleans and numbers, shared by specs and the command line."""

import math
import re

NUL_OR_SURROGATE_PATTERN = re.compile(r"[\x00\ud800-\udfff]")
"""Matches NUL, which an environment variable cannot contain, and surrogates, which UTF-8 cannot encode."""
_BOOLEAN_LITERALS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DECIMAL_PATTERN = r"[-+]?[0-9]{1,300}"
_OCTAL_OR_HEX_PATTERN = r"0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200}"
_FLOAT_PATTERN = r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"


def parse_boolean(text: str) -> bool | None:
    return _BOOLEAN_LITERALS.get(text.lower())


def parse_number(text: str) -> int | float | None:
    """Return the value of `text` if it is a finite number in YAML 1.2 syntax, or else None."""
    if re.fullmatch(_DECIMAL_PATTERN, text):
        return int(text)
    if re.fullmatch(_OCTAL_OR_HEX_PATTERN, text):
        return int(text, 0)
    if re.fullmatch(_FLOAT_PATTERN, text) and math.isfinite(value := float(text)):
        return value
    return None


def describe_violated_bound(value: float, minimum: float | None, maximum: float | None) -> str | None:
    """Return the bound that `value` violates, such as `at least 1`, or None if it is in range."""
    if minimum is not None and value < minimum:
        return f"at least {minimum}"
    if maximum is not None and value > maximum:
        return f"at most {maximum}"
    return None
