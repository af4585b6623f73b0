"""Conversion between a spec's params and the `workflow_dispatch` inputs of its form in GitHub Actions."""

import re
from collections.abc import Mapping

import msgspec

from gitflow_zoo.core.actions_names import ENGINE_WORKFLOW_FILE, RELAY_WORKFLOW_FILE, SWEEP_WORKFLOW_FILE
from gitflow_zoo.core.values import format_as_text
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.event_requirements import list_form_subjects
from gitflow_zoo.spec.model import Param, Workflow
from gitflow_zoo.spec.parsing.decoding import decode_json

RUN_ID_INPUT = "zoo_run_id"
EXTRA_PARAMS_INPUT = "zoo_params"
"""The input that carries, as a JSON object, the params that have no dedicated input."""
SUBJECT_INPUTS = {"issue": "zoo_issue", "pull": "zoo_pull"}
"""The inputs that stand for `--issue` and `--pull`."""
UNSET_CHOICE = "(not set)"
"""The option of a `choice` input that leaves an optional param unset."""

MAX_DISPATCH_INPUT_COUNT = 25
_INPUT_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,99}")


def get_form_filename(spec_id: str) -> str:
    """Return the name of the workflow file for `spec_id`, avoiding the names of zoo's other workflows."""
    filename = f"zoo-{spec_id}.yml"
    is_reserved = filename.lower() in (ENGINE_WORKFLOW_FILE, RELAY_WORKFLOW_FILE, SWEEP_WORKFLOW_FILE)
    return f"zoo-{spec_id}.form.yml" if is_reserved else filename


def select_form_params(workflow: Workflow) -> dict[str, Param]:
    """Return the params that get a dedicated input. Required params have priority if GitHub's limit is exceeded."""
    # Input names are case-insensitive on GitHub.
    names_by_lowercase = {name.lower(): name for name in workflow.params if _INPUT_NAME_PATTERN.fullmatch(name)}
    reserved_names = (RUN_ID_INPUT, EXTRA_PARAMS_INPUT, *SUBJECT_INPUTS.values())
    names = [name for lowercase, name in names_by_lowercase.items() if lowercase not in reserved_names]
    # Inputs are reserved for the run id and the subjects, and another for the extra params if there are any.
    capacity = MAX_DISPATCH_INPUT_COUNT - 1 - len(list_form_subjects(workflow))
    if len(names) > capacity or len(names) < len(workflow.params):
        names = sorted(names, key=lambda name: not workflow.params[name].required)[: capacity - 1]
    return {name: param for name, param in workflow.params.items() if name in names}


def encode_dispatch_inputs(
    workflow: Workflow,
    bound_params: Mapping[str, object],
    run_id: str,
    subject_numbers: Mapping[str, int] = frozendict(),
) -> dict[str, str]:
    """Return the inputs of the dispatch request.

    `bound_params` must be parsed values, not the user's text: GitHub accepts only `true` and `false` for a boolean.
    """
    form_params = select_form_params(workflow)
    raw_params = {name: format_as_text(value) for name, value in bound_params.items() if value is not None}
    inputs = {RUN_ID_INPUT: run_id} | {name: text for name, text in raw_params.items() if name in form_params}
    if extra_params := {name: text for name, text in raw_params.items() if name not in form_params}:
        inputs[EXTRA_PARAMS_INPUT] = format_as_text(extra_params)
    for subject, number in subject_numbers.items():
        if subject not in list_form_subjects(workflow):
            raise Refused(f"The form of {workflow.id} has no input for --{subject}. Omit it, or use `zoo run`.")
        inputs[SUBJECT_INPUTS[subject]] = str(number)
    return inputs


def decode_subject_number(inputs: Mapping[str, object], subject: str) -> int | None:
    """Return the number in the input for `subject`, which is `issue` or `pull`, or None if it is empty."""
    text = format_as_text(inputs.get(SUBJECT_INPUTS[subject]) or "").strip()
    if text and not re.fullmatch(r"#?[0-9]{1,10}", text):
        raise Refused(f"{SUBJECT_INPUTS[subject]} is {text[:40]!r}. Give a number, such as 12.")
    return int(text.removeprefix("#")) if text else None


def decode_dispatch_inputs(inputs: Mapping[str, object]) -> dict[str, str]:
    """Return the params in the `inputs` of a dispatch event. A form cannot omit an input, so empty means unset."""
    params = {name: format_as_text(value) for name, value in inputs.items() if value not in (None, "", UNSET_CHOICE)}
    for name in (RUN_ID_INPUT, *SUBJECT_INPUTS.values()):
        params.pop(name, None)
    try:
        extra_params = decode_json(params.pop(EXTRA_PARAMS_INPUT, "{}"), dict[str, object])
    except msgspec.DecodeError as error:
        raise Refused(
            f'{EXTRA_PARAMS_INPUT} is not a JSON object ({error}). Write it as {{"name": "value"}}.'
        ) from None
    return params | {name: format_as_text(value) for name, value in extra_params.items() if value is not None}
