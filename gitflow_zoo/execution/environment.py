"""Builds the environment variables of a task's programs, and writes the files that they refer to."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
lazy import shutil

import msgspec

from gitflow_zoo.core.values import format_as_text
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.launcher import ProcessSpec
from gitflow_zoo.execution.review_notes import format_review_notes
from gitflow_zoo.execution.sandbox.policy import SandboxPolicy
from gitflow_zoo.execution.scratch import write_scratch_file
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import Stage
lazy from gitflow_zoo.execution.package_managers import select_index_variables

_INHERITED_VARIABLES_TEXT = """
    PATH HOME USER LOGNAME SHELL TERM TMPDIR TMP TEMP TZ LANG LANGUAGE NO_COLOR CI
    LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT
    LD_LIBRARY_PATH PKG_CONFIG_PATH VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT NVM_DIR JAVA_HOME GOROOT GOPATH
    CARGO_HOME RUSTUP_HOME DOTNET_ROOT DEVELOPER_DIR SDKROOT
"""
INHERITED_VARIABLE_NAMES = frozenset(_INHERITED_VARIABLES_TEXT.split())
_PULL_DIFF_FILENAME = "pull.diff"


def select_inherited_variables(environ: Mapping[str, str], secret_names: Iterable[str]) -> dict[str, str]:
    """Return the allowlisted variables of `environ`, and those of `secret_names` that are not empty."""
    env = {name: environ[name] for name in INHERITED_VARIABLE_NAMES.intersection(environ)}
    return env | {name: environ[name] for name in secret_names if environ.get(name)}


def get_summary_path(job: Job) -> str:
    return f"{job.scratch_directory}/summary.md"


def get_answers_path(job: Job) -> str:
    return f"{job.scratch_directory}/answers.json"


def get_usage_path(job: Job) -> str:
    return f"{job.scratch_directory}/usage.json"


def get_pull_diff_path(job: Job) -> str:
    return f"{job.scratch_directory}/{_PULL_DIFF_FILENAME}"


def remove_result_file(path: str) -> None:
    """Remove whatever a command has left at `path`, which may be a directory."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except IsADirectoryError, PermissionError:  # macOS raises the latter for a directory.
        shutil.rmtree(path)


def build_stage_environment(stage: Stage, agent: Agent | None, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that all attempts of `stage` share."""
    env = select_inherited_variables(environ, stage.secrets + (agent.secrets if agent else ()))
    return env | (agent.env if agent else {}) | stage.env


def prepare_process_spec(job: Job, command: str, stdin_path: str = os.devnull) -> ProcessSpec:
    """Write the attempt's input files, delete stale result files, and return the spec that runs `command`."""
    notes_text = format_review_notes(job.notes, job.answered_note_count)
    context_json = msgspec.json.encode(_build_context_document(job))
    variables = {
        "ZOO_RUN": job.run,
        "ZOO_TASK": job.task,
        "ZOO_ROUND": str(job.round),
        "ZOO_IDEMPOTENCY_KEY": job.idempotency_key,
        "ZOO_PREVIOUS": str(job.previous_outputs_directory),
        "ZOO_REVIEW_NOTES": write_scratch_file(job.scratch_directory, "notes.txt", notes_text.encode()),
        "ZOO_CONTEXT": write_scratch_file(job.scratch_directory, "context.json", context_json),
        "ZOO_SUMMARY": get_summary_path(job),
        "ZOO_ANSWERS": get_answers_path(job),
        "ZOO_USAGE": get_usage_path(job),
        "ZOO_BUDGET_USD": f"{job.monitor.get_remaining_usd():.6f}".rstrip("0").removesuffix("."),
    }
    if job.pull:
        diff = job.pull["diff"].encode()
        variables["ZOO_PULL_DIFF"] = write_scratch_file(job.scratch_directory, _PULL_DIFF_FILENAME, diff)
    for name in "ZOO_SUMMARY", "ZOO_ANSWERS", "ZOO_USAGE":
        remove_result_file(variables[name])
    return ProcessSpec(
        command=command,
        cwd=job.workspace,
        env=build_stage_environment(job.stage, job.agent, job.environ),
        task_variables=variables | _build_data_variables(job),
        scratch_directory=job.scratch_directory,
        stdin_path=stdin_path,
        sandbox=job.sandbox,
    )


def build_preparation_spec(job: Job) -> ProcessSpec:
    """Return the spec that runs the stage's `prepare` command, which gets the params and no secret."""
    assert job.stage.prepare
    return ProcessSpec(
        command=job.stage.prepare.run,
        cwd=job.workspace,
        env=select_inherited_variables(job.environ, ()) | select_index_variables(job.environ) | job.stage.env,
        task_variables=_build_param_variables(job),
        scratch_directory=job.scratch_directory,
        sandbox=SandboxPolicy(
            level=job.sandbox.level, mounts=job.sandbox.mounts, has_preparation=True, is_preparation=True
        ),
    )


def _build_param_variables(job: Job) -> dict[str, str]:
    return {
        _format_variable_name("PARAM", name): "" if value is None else format_as_text(value)
        for name, value in _merge_params(job).items()
    }


def _build_data_variables(job: Job) -> dict[str, str]:
    """Return the variables for the params, inputs, outputs and `foreach` item of `job`."""
    variables = _build_param_variables(job)
    for kind, bindings in ("INPUT", job.inputs), ("OUTPUT", job.outputs):
        variables |= {_format_variable_name(kind, name): "\n".join(binding.paths) for name, binding in bindings.items()}
    if job.item:
        variables |= {"ZOO_ITEM": format_as_text(job.item.value), "ZOO_KEY": job.item.key}
    return variables


def _format_variable_name(kind: str, name: str) -> str:
    return f"ZOO_{kind}_{re.sub('[^A-Z0-9]', '_', name.upper())}"


def _merge_params(job: Job) -> dict[str, Any]:
    return {**job.params, **job.file_params}


def _build_context_document(job: Job) -> dict[str, Any]:
    return {
        "run": job.run,
        "task": job.task,
        "round": job.round,
        "idempotency_key": job.idempotency_key,
        "params": _merge_params(job),
        "item": job.item.value if job.item else None,
        "key": job.item.key if job.item else None,
        "inputs": {name: binding.paths for name, binding in job.inputs.items()},
        "outputs": {name: binding.paths for name, binding in job.outputs.items()},
        "previous": str(job.previous_outputs_directory),
        "event": None if job.event is None else dict(job.event),
        "issue": None if job.issue is None else dict(job.issue),
        "pull": None if job.pull is None else {**job.pull, "diff_file": get_pull_diff_path(job)},
        "notes": [
            {"number": number, "open": number > job.answered_note_count}
            | {field: getattr(note, field) for field in ("text", "by", "path", "line", "start_line", "quote", "round")}
            for number, note in enumerate(job.notes, 1)
        ],
    }
