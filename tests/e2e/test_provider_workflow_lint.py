"""Runs actionlint and zizmor on the workflows that are generated for every provider."""

from gitflow_zoo.scaffold.action_source import parse_action_source
from gitflow_zoo.scaffold.workflow_files import write_workflow_files
from tests.e2e.act_runner import ZOO_ACTION_REF, run_git
from tests.e2e.test_workflow_lint import assert_workflows_pass_linters

SPEC = """
roles: {writer: {kind: agent}}
stages:
  draft: {role: writer, prompt: Write., foreach: '[1, 2]', shards: 2}
"""
CATALOG = """
agents:
  a: {federation: true, fallback: b}
  b: {provider: bedrock, fallback: c}
  c: {provider: vertex, fallback: d}
  d: {provider: foundry, fallback: e}
  e: {provider: openai, model: gpt-5}
"""


def test_workflows_for_every_provider_pass_linters(tmp_path):
    run_git(tmp_path, "init", "--quiet")
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/notes.yml").write_text(SPEC)
    (tmp_path / "zoo.yml").write_text(CATALOG)
    assert len(write_workflow_files(tmp_path, parse_action_source(ZOO_ACTION_REF), is_source_explicit=True)) == 4
    assert_workflows_pass_linters(tmp_path)
