"""Tests the cached merge bases against `git merge-base`, and that approving many gates does not run it for each."""

import random

import pytest

from gitflow_zoo.git import branch_ancestry
from gitflow_zoo.git.branch_ancestry import BranchAncestry
from gitflow_zoo.git.repository import GitRepository


@pytest.mark.parametrize("max_walk_length", [3, 64])
@pytest.mark.parametrize("seed", range(3))
def test_merge_base_agrees_with_git_as_branch_grows_and_is_reset(project, monkeypatch, seed, max_walk_length):
    monkeypatch.setattr(branch_ancestry, "MAX_WALK_LENGTH", max_walk_length)
    generator = random.Random(seed)
    project.commit_files({"file.txt": "1"})
    commits, tree = [project.run_git("rev-parse", "HEAD")], project.run_git("rev-parse", "HEAD^{tree}")
    with project.open_zoo() as zoo:
        objects = zoo.store.objects

        def add_commit(*parents):
            commits.append(objects.write_commit(tree, parents, f"Commit {len(commits)}\n".encode()))
            return commits[-1]

        tip = root = add_commit(add_commit(commits[0]))
        ancestry = BranchAncestry(objects, root)
        for _ in range(40):
            side_tip = add_commit(generator.choice(commits))
            if generator.random() < 0.15:
                tip = generator.choice(commits)
            elif generator.random() < 0.7:
                tip = add_commit(tip, generator.choice(commits))
            for commit in (side_tip, generator.choice(commits)):
                expected_bases = project.run_git("merge-base", "--all", tip, commit).split()
                assert ancestry.find_merge_base(tip, commit) in expected_bases


def test_approving_all_gates_walks_main_branch_once(project, monkeypatch):
    stage = {
        "foreach": "range(30) | list",
        "run": "echo $ZOO_KEY >$ZOO_OUTPUT_PAGE",
        "outputs": "page",
        "gate": "check",
    }
    spec = {"artifacts": {"page": "out/{{ key }}.txt"}, "gates": {"check": {"per_item": True}}, "stages": {"s": stage}}
    project.run_spec(spec)
    subcommands, run_git = [], GitRepository.run_git

    def record_subcommand(repo, *args, **options):
        subcommands.append(args[0])
        return run_git(repo, *args, **options)

    monkeypatch.setattr(GitRepository, "run_git", record_subcommand)
    assert project.send_command("approve", all_items=True).status == "completed"
    assert subcommands.count("merge-base") + subcommands.count("rev-list") < 5
    assert project.read_file("out/29.txt") == "29\n"
