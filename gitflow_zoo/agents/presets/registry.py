"""The presets by name, and the check that the CLI of an agent's preset is installed."""

import os
import shutil
from collections.abc import Iterable, Mapping

from gitflow_zoo.agents.presets.claude_code import CLAUDE_CODE
from gitflow_zoo.agents.presets.codex import CODEX
from gitflow_zoo.agents.presets.gemini import GEMINI
from gitflow_zoo.core.actions_detection import is_actions_job
from gitflow_zoo.spec.agent_config import Agent

PRESETS = {"claude-code": CLAUDE_CODE, "codex": CODEX, "gemini": GEMINI}


def build_install_command(agents: Iterable[Agent]) -> str:
    """Return the shell command that installs the CLIs of `agents`, or an empty string if none has a preset."""
    packages = sorted({PRESETS[agent.preset].npm_package for agent in agents if agent.preset})
    return f"npm install -g {' '.join(packages)}" if packages else ""


def describe_missing_cli(agent: Agent, environ: Mapping[str, str]) -> str | None:
    """Return a message with the install command if `agent` has a preset whose CLI is not on `PATH`, or else None."""
    if not agent.preset:
        return None
    preset = PRESETS[agent.preset]
    if shutil.which(preset.executable, path=agent.env.get("PATH") or environ.get("PATH", os.defpath)):
        return None
    command = build_install_command([agent])
    remedy = f"add `{command}` to `setup` in zoo.yml" if is_actions_job(environ) else f"run `{command}`"
    return f"the agent `{agent.name}` needs {preset.title}, but `{preset.executable}` is not on PATH; {remedy}"
