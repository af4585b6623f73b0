"""Starts, enables and disables GitHub Actions workflows."""

from collections.abc import Mapping
from urllib.parse import quote

from gitflow_zoo.core.actions_names import ENGINE_WORKFLOW_FILE, SWEEP_WORKFLOW_FILE
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError, UnconfirmedRequestError

MAX_STATE_CHANGE_ATTEMPT_COUNT = 3


def dispatch_workflow(client: HostedClient, workflow_file: str, inputs: Mapping[str, str], ref: str | None) -> None:
    body = {"ref": ref or client.get_default_branch(), "inputs": dict(inputs)}
    # A job with a `run` input resumes that run, so dispatching it twice creates no duplicate run.
    client.post(f"{_get_workflow_path(workflow_file)}/dispatches", body, is_idempotent=bool(inputs.get("run")))


def fetch_workflow_state(client: HostedClient, workflow_file: str) -> str:
    """Return `active`, `deleted` if the default branch lacks the workflow, or a state that starts with `disabled`."""
    try:
        return str(client.get(_get_workflow_path(workflow_file))["state"])
    except ForgeRequestError as error:
        if error.status != 404:
            raise
        return "deleted"


def set_workflow_enabled(client: HostedClient, workflow_file: str, is_enabled: bool) -> bool:
    """Change the workflow's state if it differs. Raise `Refused` if the token lacks the permission.

    Return False if there is no such workflow. The sweep stays disabled while the engine workflow is.
    """
    operation = "enable" if is_enabled else "disable"
    remaining_attempt_count = MAX_STATE_CHANGE_ATTEMPT_COUNT
    while True:
        try:
            state = fetch_workflow_state(client, workflow_file)
            if state != "deleted" and (state == "active") != is_enabled:
                is_enabling_sweep = is_enabled and workflow_file == SWEEP_WORKFLOW_FILE
                if is_enabling_sweep and fetch_workflow_state(client, ENGINE_WORKFLOW_FILE) != "active":
                    return False
                client.put(f"{_get_workflow_path(workflow_file)}/{operation}", {})
            return state != "deleted"
        except UnconfirmedRequestError:
            if not (remaining_attempt_count := remaining_attempt_count - 1):
                raise
            client.sleep_seconds(1)
        except ForgeRequestError as error:
            if error.status not in (403, 404):
                raise
            raise Refused(
                f"The token may not {operation} {workflow_file} ({error.reason}). Give it write access to Actions, "
                f"or run `gh workflow {operation} {workflow_file} --repo {client.address.repository}`."
            ) from error


def _get_workflow_path(workflow_file: str) -> str:
    return f"actions/workflows/{quote(workflow_file, safe='')}"
