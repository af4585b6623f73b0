"""Rendering of the GitHub Actions workflows: one for each spec, the engine, the relay and the sweep."""

import json
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gitflow_zoo.automation.run_series import get_run_id_prefix
from gitflow_zoo.core.actions_names import DELIVERY_SECRETS
from gitflow_zoo.core.values import format_as_text
from gitflow_zoo.engine.operations.dispatch_inputs import (
    EXTRA_PARAMS_INPUT,
    RUN_ID_INPUT,
    SUBJECT_INPUTS,
    UNSET_CHOICE,
    select_form_params,
)
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold.action_source import ACTION_DIRECTORY, ActionSource
from gitflow_zoo.scaffold.job_requirements import JobRequirements
from gitflow_zoo.scaffold.trigger_templates import is_safe_literal, render_job_condition, render_trigger_events
from gitflow_zoo.spec.event_requirements import list_form_subjects
from gitflow_zoo.spec.model import Param, Workflow

CHECKOUT_ACTION = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1"
LOCAL_ACTION_LINT_SUPPRESSION = "# zizmor: ignore[self-repository] it comes from the checkout"
DEFAULT_BRANCH_CHECKOUT_OPTION = (
    ", ref: \"${{ github.event_name != 'workflow_dispatch' && github.event.repository.default_branch || '' }}\""
)
"""For a push or a pull request, the checkout would otherwise have the pushed version of the spec."""
MAX_ENV_LINE_COUNT = 8
"""A larger `env` mapping is written on a single line. The limit is halved in a workflow with two jobs."""
SWEEP_CRON_BY_MIN_TIMEOUT_SECONDS = ((24 * 3600, "17 */6 * * *"), (4 * 3600, "17 * * * *"), (0, "2,17,32,47 * * * *"))
"""Sweep schedules, selected by the shortest timeout. Each sweep is a billed job, so long timeouts get fewer sweeps."""
HOURLY_SWEEP_TIMEOUT_SECONDS = 4 * 3600
"""Selects the hourly sweep without timeouts, and for `deliver: merge`, since a check that passes wakes no workflow."""

ENGINE_JOB_TEMPLATE = """
permissions: {{}}
# One workflow at a time works on a run.
concurrency:
  group: zoo-run-{group}

jobs:
  zoo:
    name: {name}{extra_keys}
    runs-on: ${{{{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}}}
    permissions:
      actions: write # to dispatch the engine
      contents: write # the run's branches
      issues: write # the tracking issue
      pull-requests: write # gates and delivery
      statuses: write # zoo/gate{id_token_permission}
    steps:
      - uses: {checkout}
        with: {{persist-credentials: false{checkout_options}}}
"""

SHARD_JOB_TEMPLATE = """
  # The engine's next job is waiting in the concurrency group, and collects the results.
  shard:
    name: ${{{{ matrix.stage }}}} ${{{{ matrix.shard }}}}
    needs: zoo
    if: needs.zoo.outputs.shards
    strategy:
      fail-fast: false
      matrix: {{include: "${{{{ fromJSON(fromJSON(format('\\"{{0}}\\"', needs.zoo.outputs.shards || '[]'))) }}}}"}}
    runs-on: ${{{{ matrix.labels || vars.ZOO_RUNS_ON || 'ubuntu-latest' }}}}
    permissions: {{actions: write, contents: write, issues: read, pull-requests: read{id_token_permission}}}
    steps:
      - uses: {checkout}
        with: {{persist-credentials: false}}
"""

SWEEP_WORKFLOW_TEMPLATE = """\
# Wakes the engine for timeouts, interrupted jobs and `deliver: merge`.
# zoo enables this workflow while a run needs it, and it disables itself when no run does.
name: zoo sweep
on:
  schedule: [{{cron: "{cron}"}}]

permissions: {{}}
concurrency:
  group: zoo-sweep

jobs:
  zoo:
    name: sweep
    runs-on: ${{{{ vars.ZOO_RUNS_ON || 'ubuntu-latest' }}}}
    timeout-minutes: 30
    permissions:
      actions: write # to dispatch the engine, and to disable this workflow
      contents: read # the runs' branches
      issues: read # commands
      pull-requests: read # decisions
    steps:
      - uses: {checkout}
        with: {{persist-credentials: false}}
"""

# The Action is fetched into .git so that the work tree stays clean.
FETCH_ACTION_STEP_TEMPLATE = """\
      - name: Fetch zoo
        run: |
          rm -rf .git/zoo-action && git init --quiet .git/zoo-action && cd .git/zoo-action
          git fetch --quiet --depth 1 '{url}' '{ref}'
          git checkout --quiet FETCH_HEAD
"""


def read_relay_workflow() -> str:
    return Path(__file__).with_name("relay.yml").read_text("utf-8")


def render_sweep_workflow(workflows: Sequence[Workflow], source: ActionSource) -> str:
    """Return the scheduled workflow, whose interval suits the shortest timeout in `workflows`. It gets no secrets."""
    timeouts = [seconds for workflow in workflows for seconds in _list_human_timeouts(workflow)]
    timeouts += [HOURLY_SWEEP_TIMEOUT_SECONDS for workflow in workflows if workflow.deliver == "merge"]
    shortest_timeout = min(timeouts, default=HOURLY_SWEEP_TIMEOUT_SECONDS)
    cron = next(cron for min_timeout, cron in SWEEP_CRON_BY_MIN_TIMEOUT_SECONDS if shortest_timeout >= min_timeout)
    steps = _render_action_steps(source, JobRequirements([], [], []), {})
    return SWEEP_WORKFLOW_TEMPLATE.format(cron=cron, checkout=CHECKOUT_ACTION) + steps


def render_engine_workflow(
    requirements: JobRequirements, shard_requirements: JobRequirements | None, source: ActionSource
) -> str:
    """Return the workflow that syncs runs. It has a matrix job for shards unless `shard_requirements` is None."""
    lines = [
        "# Does what is due in one run. The relay dispatches it; so may you, at any time.",
        "name: zoo engine",
        "run-name: zoo ${{ inputs.run || 'sweep' }}",
        "on:",
        "  workflow_dispatch:",
        "    inputs:",
        '      run: {description: "The run to sync. If empty, every run that needs it.", type: string}',
    ]
    requirements = _add_delivery_secrets(requirements)
    run_expression = "${{ inputs.run }}"
    outputs = '\n    outputs: {shards: "${{ steps.zoo.outputs.escaped-shards }}"}' if shard_requirements else ""
    job = _render_engine_job("sync", outputs, run_expression, requirements)
    text = _join_lines(lines) + job
    if shard_requirements is None:
        return text + _render_action_steps(source, requirements, {"run": run_expression})
    max_env_lines = MAX_ENV_LINE_COUNT // 2
    engine_inputs = {"run": run_expression, "matrix": "true"}
    text += _render_action_steps(source, requirements, engine_inputs, max_env_lines) + "        id: zoo\n"
    shard_inputs = {"run": run_expression, "shard": "${{ matrix.shard }}"}
    shard_steps = _render_action_steps(source, shard_requirements, shard_inputs, max_env_lines)
    permission = ", id-token: write" if shard_requirements.requires_id_token else ""
    permission += ", checks: read, statuses: read" if shard_requirements.requires_forge_read else ""
    return text + SHARD_JOB_TEMPLATE.format(checkout=CHECKOUT_ACTION, id_token_permission=permission) + shard_steps


def render_spec_workflow(workflow: Workflow, requirements: JobRequirements, source: ActionSource) -> str:
    """Return the GitHub Actions workflow that starts runs of `workflow`, from its dispatch form or its triggers."""
    if not is_safe_literal(workflow.id):
        raise Refused(f"A workflow cannot name the spec {workflow.id!r}. Rename its file.")
    run_id_prefix = get_run_id_prefix(workflow.id)
    run_expression = f"${{{{ inputs.{RUN_ID_INPUT} || format('{run_id_prefix}-{{0}}', github.run_id) }}}}"
    lines = [f"name: {_quote_display_text(workflow.title)}", "on:", "  workflow_dispatch:", "    inputs:"]
    lines += [f"      {line}" for line in _render_dispatch_inputs(workflow)]
    lines += [f"  {line}" for line in render_trigger_events(workflow)]
    condition_lines = render_job_condition(workflow)
    condition = "\n      ".join(["\n    if: >-", *condition_lines]) if condition_lines else ""
    has_foreign_ref = not workflow.triggers.rules.keys().isdisjoint(("push", "pull_request"))
    job = _render_engine_job(
        "start", condition, run_expression, requirements, DEFAULT_BRANCH_CHECKOUT_OPTION * has_foreign_ref
    )
    inputs = {"spec": _quote_yaml(workflow.id), "run": run_expression}
    return _join_lines(lines) + job + _render_action_steps(source, _add_delivery_secrets(requirements), inputs)


def _add_delivery_secrets(requirements: JobRequirements) -> JobRequirements:
    return replace(requirements, secret_names=[*requirements.secret_names, *DELIVERY_SECRETS])


def _render_engine_job(
    name: str, extra_keys: str, group: str, requirements: JobRequirements, checkout_options: str = ""
) -> str:
    permission = "\n      id-token: write # identity federation" if requirements.requires_id_token else ""
    permission += "\n      checks: read # forge_read" if requirements.requires_forge_read else ""
    return ENGINE_JOB_TEMPLATE.format(
        name=name,
        extra_keys=extra_keys,
        group=group,
        checkout=CHECKOUT_ACTION,
        checkout_options=checkout_options,
        id_token_permission=permission,
    )


def _list_human_timeouts(workflow: Workflow) -> list[float]:
    timeouts = [gate.timeout for gate in workflow.gates.values()]
    timeouts += [stage.timeout for stage in workflow.stages.values() if stage.kind == "human"]
    return [seconds for seconds in timeouts if seconds is not None]


def _render_dispatch_inputs(workflow: Workflow) -> list[str]:
    form_params = select_form_params(workflow)
    lines = [f"{_quote_yaml(name)}: {_render_dispatch_input(name, param)}" for name, param in form_params.items()]
    if extra_names := [name for name in workflow.params if name not in form_params]:
        description = _quote_display_text(f"More params, as a JSON object: {', '.join(extra_names)}")
        lines.append(f"{EXTRA_PARAMS_INPUT}: {{description: {description}, type: string}}")
    for subject in list_form_subjects(workflow):
        noun = "an issue" if subject == "issue" else "a pull request"
        lines.append(f'{SUBJECT_INPUTS[subject]}: {{description: "The number of {noun}", type: string}}')
    return [*lines, f'{RUN_ID_INPUT}: {{description: "An id for the run (optional)", type: string}}']


def _render_dispatch_input(name: str, param: Param) -> str:
    description = param.description or name
    if param.type == "file":
        description += " (a path in the repository)"
    fields = {"description": _quote_display_text(description), "type": "string"}
    # An input without a default is sent empty, and the spec's own default then applies.
    default = None if param.default is None else format_as_text(param.default)
    may_be_unset = default is None and not param.required
    options = param.options if param.type == "choice" else ("true", "false") if param.type == "boolean" else ()
    if param.type == "boolean" and not may_be_unset:
        fields |= {"type": "boolean", "default": default or "false"}
    elif options and all(map(is_safe_literal, options)):
        fields |= {"type": "choice", "options": _quote_yaml([UNSET_CHOICE, *options] if may_be_unset else options)}
    elif param.type in ("integer", "number"):
        fields["type"] = "number"
    if default and is_safe_literal(default):
        fields.setdefault("default", _quote_yaml(default))
    if param.required:
        fields["required"] = "true"
    return _format_flow_mapping(fields)


def _render_action_steps(
    source: ActionSource, requirements: JobRequirements, inputs: dict[str, str], max_env_lines: int = MAX_ENV_LINE_COUNT
) -> str:
    """Return the steps that run zoo's Action from `source` with `inputs` and the secrets of `requirements`."""
    fetch_step, uses = "", f"{source.location}/{ACTION_DIRECTORY}@{source.ref}"
    if source.is_url:
        fetch_step = FETCH_ACTION_STEP_TEMPLATE.format(url=source.location, ref=source.ref)
        uses = f"./.git/zoo-action/{ACTION_DIRECTORY} {LOCAL_ACTION_LINT_SUPPRESSION}"
    elif source.is_directory:
        uses = f"{source.location}/{ACTION_DIRECTORY} {LOCAL_ACTION_LINT_SUPPRESSION}"
    lines = [f"      - uses: {uses}"]
    all_inputs = inputs | {"extras": requirements.package_extras}
    if input_lines := [f"          {name}: {value}" for name, value in all_inputs.items() if value]:
        lines += ["        with:", *input_lines]
    env = {name: f"${{{{ secrets.{name} }}}}" for name in requirements.secret_names}
    for name in requirements.variable_names:
        env.setdefault(name, f"${{{{ vars.{name} }}}}")
    if len(env) > max_env_lines:
        lines.append(f"        env: {json.dumps(env)}")
    elif env:
        lines += ["        env:", *(f"          {name}: {value}" for name, value in env.items())]
    return fetch_step + _join_lines(lines)


def _quote_display_text(text: str) -> str:
    """Return `text` as a quoted single-line YAML string in which no `${{` starts an expression."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return _quote_yaml(" ".join(printable.split()).replace("${{", "$ {{"))


def _quote_yaml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_flow_mapping(fields: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"


def _join_lines(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"
