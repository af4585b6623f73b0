"""Detect whether the process is running in a GitHub Actions job."""

from collections.abc import Mapping


def is_actions_job(environ: Mapping[str, str]) -> bool:
    return environ.get("GITHUB_ACTIONS") == "true"


def get_job_url(environ: Mapping[str, str]) -> str:
    """Return the URL of the workflow run that this job belongs to, or an empty string outside Actions."""
    parts = [environ.get(name) for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")]
    return "{}/{}/actions/runs/{}".format(*parts) if is_actions_job(environ) and all(parts) else ""


def is_job_rerun(environ: Mapping[str, str]) -> bool:
    return is_actions_job(environ) and environ.get("GITHUB_RUN_ATTEMPT", "1") != "1"
