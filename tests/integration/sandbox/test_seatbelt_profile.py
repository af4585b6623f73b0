"""Tests the text of the macOS profiles. Only `sandbox-exec` itself could show that it enforces them."""

import pytest

from gitflow_zoo.execution.sandbox.policy import SandboxLayout, SandboxPolicy, WorkspaceLayout
from gitflow_zoo.execution.sandbox.seatbelt import SeatbeltSandbox


@pytest.fixture
def create_sandbox(tmp_path):
    def create(root=tmp_path / "repo", **policy_fields):
        layout = SandboxLayout(
            repository_root=root,
            git_directory=root / ".git",
            repository_paths=(root,),
            credential_paths=(tmp_path / "token",),
            workspaces_directory=tmp_path / "workspaces",
            history_directory=tmp_path / "workspaces/history",
            environ={"HOME": str(tmp_path)},
        )
        task_directory = tmp_path / "workspaces/task"
        workspace = WorkspaceLayout(
            root=task_directory / "work",
            task_directory=task_directory,
            auxiliary_directories=(),
            private_directory=tmp_path / "workspaces/private",
        )
        return SeatbeltSandbox(layout, workspace, SandboxPolicy(**policy_fields))

    return create


def list_actions(profile, path):
    """Return the actions of the rules that name `path` or one of its parents, in order. The last one decides."""
    filters = [f'(subpath "{prefix}")' for prefix in (path, *path.parents)]
    rules = [rule for rule in profile.splitlines() if any(path_filter in rule for path_filter in filters)]
    return [rule[1:].partition(" (")[0] for rule in rules]


def test_process_profile_protects_repository_credentials_and_other_workspaces(create_sandbox, tmp_path):
    profile = create_sandbox(level="process").build_process_profile()
    assert list_actions(profile, tmp_path / "repo/.git") == ["deny file-write*"]
    assert list_actions(profile, tmp_path / "token") == ["deny file-read-data file-write*"]
    assert list_actions(profile, tmp_path / "workspaces/other") == ["deny file-read-data file-write*"]
    assert list_actions(profile, tmp_path / "workspaces/task/work")[-1] == "allow file-read* file-read-data file-write*"


def test_strict_profile_denies_git_directory_inside_mount(create_sandbox, tmp_path):
    (tmp_path / "repo").mkdir()
    profile = create_sandbox(level="strict", mounts=(".",)).build_strict_profile({}, [], [8000])
    assert list_actions(profile, tmp_path / "repo/.git") == ["allow file-read*", "deny file-read*"]
    assert "file-write*)" not in profile, "A rule without a filter would match every path."


@pytest.mark.parametrize(
    ("is_preparation", "expected_rule"),
    [
        (False, '(allow network-outbound (remote ip "localhost:8000"))'),
        (True, "(allow network* system-socket mach-lookup)"),
    ],
)
def test_only_preparation_has_network_beyond_proxy(create_sandbox, is_preparation, expected_rule):
    profile = create_sandbox(level="strict", is_preparation=is_preparation).build_strict_profile({}, [], [8000])
    assert [rule for rule in profile.splitlines() if rule.startswith("(allow network")] == [expected_rule]


def test_path_is_quoted_and_its_symbolic_links_are_resolved(create_sandbox, tmp_path):
    (tmp_path / "link").symlink_to('a") (é')
    profile = create_sandbox(tmp_path / "link", level="process").build_process_profile()
    assert f'(deny file-write* (subpath "{tmp_path}/a\\") (é"))' in profile.splitlines()
