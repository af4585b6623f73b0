"""How the Actions runner drops a job output, after `Worker.cs` and `JobExtension.cs` in actions/runner."""

import base64
import html
import json
import re
from urllib.parse import quote


def list_masked_values(secret):
    """Return the strings that the runner masks for `secret`: the whole value and each line, in several encodings."""
    values = filter(None, map(str.strip, [secret, *re.split(r"[\r\n]", secret)]))
    return {variant for value in values for variant in _iter_encodings(value)}


def filter_job_outputs(outputs, secrets):
    """Return the `outputs` that reach later jobs."""
    masked_values = {value for secret in secrets for value in list_masked_values(secret)}
    return {name: text for name, text in outputs.items() if not any(value in text for value in masked_values)}


def _iter_encodings(value):
    data = value.encode()
    yield from (value, value.replace('"', '\\"'), value.replace("'", "''"), json.dumps(value)[1:-1])
    yield from (quote(value, safe=""), html.escape(value))
    yield from (base64.b64encode(data[offset:] or data).decode() for offset in range(3))
    if len(value) > 8 and value[0] == value[-1] == '"':
        yield value[1:-1]
