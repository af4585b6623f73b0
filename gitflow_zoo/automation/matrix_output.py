"""The step outputs that pass the shard matrix to the workflow's next job."""

import json
import re
from collections.abc import Sequence

lazy from gitflow_zoo.engine.sharding.coordinator import MatrixJob

_ESCAPED_CHARACTER_PATTERN = re.compile(r'[][{},\\]|(?<=").')


def format_matrix_outputs(matrix: Sequence[MatrixJob]) -> str:
    """Return the lines for `GITHUB_OUTPUT`: `shards` is JSON, and `escaped-shards` the content of a JSON string of it.

    The runner masks each line of a secret, and drops a job output that contains a masked value. A line of a JSON
    secret can be a bracket, a comma, `null` or a quoted word, so the escaped form contains none of those.
    """
    matrix_json = json.dumps(matrix, separators=(",", ":"))
    escaped_json = _ESCAPED_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", matrix_json)
    escaped_json = escaped_json.replace('"', '\\"').replace("null", "nul\\u006c")
    return f"shards={matrix_json}\nescaped-shards={escaped_json}\n"
