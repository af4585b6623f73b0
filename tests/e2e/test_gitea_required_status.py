"""Tests merging on a real Gitea when `zoo/gate` is a required status check.

Unlike GitHub, Gitea does not apply required status checks to pushes.
"""

import pytest
import requests

from tests.support.gated_specs import GATE_BRANCH, build_gated_spec


def test_merge_is_blocked_until_quorum_is_met(gitea_project, repository):
    protection_rule = {"rule_name": "zoo/*/main", "enable_push": True, "enable_status_check": True}
    repository.call_api("POST", "/branch_protections", protection_rule | {"status_check_contexts": ["zoo/gate"]})
    gitea_project.run_spec(build_gated_spec(quorum=2))
    pull = repository.get_pull(GATE_BRANCH)
    repository.alice.approve_pull(pull)
    gitea_project.sync_run()
    with pytest.raises(requests.HTTPError, match="required status checks"):
        repository.bob.merge(pull)
    repository.bob.approve_pull(pull)
    gitea_project.sync_run()
    repository.bob.merge(pull)
    assert (gitea_project.sync_run().status, gitea_project.verify_run()) == ("completed", [])
