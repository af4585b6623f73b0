"""Tests, in a new interpreter, that the spec package imports its third-party dependencies only when needed."""

import subprocess
import sys


def test_simple_spec_imports_neither_jinja_nor_schema_validator(tmp_path):
    (tmp_path / "s.yml").write_text("stages: {a: {run: c}}\nartifacts: {x: 'out/{{ run.id }}.md'}")
    script = """
import pathlib, sys
from gitflow_zoo.spec import agent_catalog, artifact_content
agent_catalog.load_catalog(pathlib.Path())
assert "yaml" not in sys.modules
from gitflow_zoo.spec import artifact_paths, loader
artifact = loader.load_spec(pathlib.Path("s.yml")).workflow.artifacts["x"]
paths = artifact_paths.render_artifact_paths(artifact, {"run": {"id": "r"}})
print(*paths, {"jinja2", "jsonschema_rs"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "out/r.md set()\n"
