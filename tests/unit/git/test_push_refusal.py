"""Tests the parsing of push refusals in the forms that a `pre-receive` hook cannot produce."""

import pytest

from gitflow_zoo.git.push_refusal import PushFailedError, PushRefusal
from gitflow_zoo.git.remote import TRANSIENT_ERROR_PATTERN


def format_porcelain_output(reason):
    return (
        "To https://github.example/acme/site\n"
        f"!\t{'a' * 40}:refs/heads/zoo/r1/ledger\t[remote rejected] (atomic transaction failed)\n"
        f"!\t{'b' * 40}:refs/heads/zoo/r1/result\t[remote rejected] ({reason})\n"
        "Done\nremote: Resolving deltas: 100% (3/3), done.        \n"
        "error: failed to push some refs to 'https://github.example/acme/site'"
    )


@pytest.mark.parametrize(
    ("token_kind", "requirement"),
    [("a GitHub App", "`workflows` permission"), ("a Personal Access Token", "`workflow` scope")],
)
def test_workflow_refusal_is_read_from_ref_status(token_kind, requirement):
    reason = (
        f"refusing to allow {token_kind} to create or update workflow `.github/workflows/a b.yml` without {requirement}"
    )
    refusal = PushRefusal(format_porcelain_output(reason))
    assert (refusal.workflow_path, refusal.is_rejected_by_origin) == (".github/workflows/a b.yml", True)
    assert refusal.format_cause() == f"zoo/r1/result: [remote rejected] ({reason})"


def test_timeout_of_workflow_check_is_transient():
    output = format_porcelain_output(
        "Unable to determine if workflow can be created or updated due to timeout; `workflows` scope may be required."
    )
    assert TRANSIENT_ERROR_PATTERN.search(output) and PushRefusal(output).workflow_path is None


def test_network_failure_is_not_rejection():
    refusal = PushRefusal("fatal: unable to access 'https://github.example/': Could not resolve host")
    assert not refusal.is_rejected_by_origin and "Check the network" in str(PushFailedError(refusal))
