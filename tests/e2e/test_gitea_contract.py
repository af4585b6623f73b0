"""Runs every test of the forge contract on a real Gitea."""

import pytest

from tests.integration.forge import test_forge_contract as contract
from tests.support.gated_specs import GATE_BRANCH

globals().update({name: test for name, test in vars(contract).items() if name.startswith("test_")})


class GiteaForgeHarness:
    user = "alice"

    def __init__(self, project, repository):
        self.project, self.repository = project, repository

    def merge_gate(self, method):
        self.repository.alice.merge(self.repository.get_pull(GATE_BRANCH), method)
        return self.repository.get_branch_tip("zoo/r1/main")

    def get_write_snapshot(self):
        """Return all that the engine can write: refs, statuses, and each issue with its history."""
        issues = self.repository.call_api("GET", "/issues", state="all")
        return (
            self.project.run_git("ls-remote", "origin"),
            self.repository.call_api("GET", f"/statuses/{self.repository.get_branch_tip(GATE_BRANCH)}"),
            [(issue["title"], issue["body"], issue["state"], issue["updated_at"]) for issue in issues],
            [self.repository.call_api("GET", f"/issues/{issue['number']}/timeline") for issue in issues],
        )


@pytest.fixture
def harness(gitea_project, repository):
    yield from contract.start_gated_run(GiteaForgeHarness(gitea_project, repository))
