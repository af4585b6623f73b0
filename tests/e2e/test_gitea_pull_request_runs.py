"""Tests a run on a pull request of a real Gitea: a push supersedes it, and its result goes to the same branch."""

from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from tests.support.triggered_runs import start_triggered_run, supersede_run

SPEC = {
    "deliver": "push",
    "artifacts": {"copy": "copy.txt"},
    "gates": {"review": {}},
    "stages": {"write": {"run": "cp feature.txt copy.txt", "outputs": ["copy"], "gate": "review"}},
}


def test_superseded_run_pushes_its_result_to_pull_request(gitea_project, repository):
    project = gitea_project
    repository.call_api("POST", "/branches", {"new_branch_name": "topic"}, user="bob")
    head = repository.bob.commit_files("topic", {"feature.txt": "first\n"})
    pull = repository.call_api("POST", "/pulls", {"title": "A feature", "head": "topic", "base": "main"}, user="bob")
    project.write_spec(SPEC)
    start_triggered_run(
        project, TriggerEvent(type="pull_request"), PullRequestContext(number=pull["number"], branch="topic", head=head)
    )

    head = repository.bob.commit_files("topic", {"feature.txt": "second\n"})
    new_pull = PullRequestContext(number=pull["number"], branch="topic", head=head)
    assert supersede_run(project, head, ["feature.txt"], new_pull)
    assert project.sync_run().tasks["write"].round == 2
    gate = repository.get_pull("zoo/r1/gate/write")
    assert "Superseded by the push" in gate["body"]

    repository.bob.commit_files("topic", {"late.txt": "late\n"})
    repository.alice.merge(gate)
    assert [project.sync_run().delivery.state for _ in range(2)] == ["merged", "merged"]
    expected_files = {"feature.txt": "second\n", "copy.txt": "second\n", "late.txt": "late\n"}
    assert repository.read_files("topic") == expected_files | {"README.md": "A project.\n"}
    assert sum("approved by alice" in str(comment) for comment in repository.list_comments(pull)) == 1
    assert (len(repository.pulls), project.verify_run()) == (2, [])
