"""Tests that a workspace has the content of submodules, and that changes to them are reported."""

import shutil

import pytest

from tests.support.project import ProjectDriver
from tests.support.single_stage import list_changed_files, run_stage

ASSERT_CONTENT = "grep -qx recorded vendor/lib/src/a; grep -qx nested vendor/lib/inner/b"


def create_repository(project, name, files):
    repository = ProjectDriver(project.home, project.home / name)
    project.run_git("init", "-q", "-b", "main", str(repository.root))
    repository.commit_files(files)
    return repository


def add_submodule(repository, url, path):
    repository.run_git("submodule", "add", "-q", url, path)
    repository.run_git("submodule", "update", "-q", "--init", "--recursive")
    repository.run_git("commit", "-qm", "Add a submodule")


@pytest.fixture(autouse=True)
def library(project):
    """The origin of `vendor/lib`, which has the submodule `inner` and is ahead of the recorded commit."""
    project.run_git("config", "--global", "protocol.file.allow", "always")
    create_repository(project, "inner", {"b": "nested\n"})
    library = create_repository(project, "library", {"src/a": "recorded\n"})
    add_submodule(library, "../inner", "inner")
    add_submodule(project, "../library", "vendor/lib")
    library.commit_files({"src/a": "later\n"})
    return library


def test_submodule_comes_from_the_users_modules(project, library, has_checkout):
    shutil.rmtree(library.root)
    project.write_files({"vendor/lib/src/a": "uncommitted\n"})
    task = run_stage(project, f"{ASSERT_CONTENT}; touch out", "out", input_path="vendor/", checkout=has_checkout)
    assert (task.status, task.dropped_paths) == ("done", ())


@pytest.mark.parametrize("protocol_version", ["0", "2"])
def test_uninitialized_submodule_is_fetched(project, protocol_version):
    project.run_git("config", "--global", "protocol.version", protocol_version)
    clone = project.create_clone()
    task = run_stage(clone, ASSERT_CONTENT)
    assert task.status == "done", task.reason
    assert not any((clone.root / "vendor/lib").iterdir())


@pytest.mark.parametrize("cause", ["missing origin", "forbidden protocol"])
def test_task_is_refused_if_the_submodule_is_unavailable(project, library, cause):
    if cause == "missing origin":
        shutil.rmtree(library.root)
    else:
        (project.home / ".gitconfig").unlink()
    reason = run_stage(project.create_clone(), 'echo ran >> "$HOME/trace"').reason
    assert "vendor/lib" in reason and "git submodule update --init" in reason and project.trace == []


def test_submodule_with_update_none_is_empty_and_reports_writes(project):
    project.run_git("config", "-f", ".gitmodules", "submodule.vendor/lib.update", "none")
    project.run_git("commit", "-qam", "Skip the submodule")
    task = run_stage(project, 'test -z "$(ls -A vendor/lib)"; touch vendor/lib/new')
    assert task.dropped_paths == ("vendor/lib/new",)


def test_git_works_in_a_submodule_without_paths_outside_the_workspace(project):
    command = f"""test -z "$(grep -rlF "$HOME" . | grep -vx ./.git/objects/info/alternates)"
        test -z "$(git status --porcelain)"; git submodule update --init --recursive; {ASSERT_CONTENT}
        git -C vendor/lib fsck; git -C vendor/lib switch -c topic; touch vendor/lib/src/a"""
    task = run_stage(project, command)
    assert (task.status, task.dropped_paths, list_changed_files(project)) == ("done", (), [])


def test_writes_in_a_submodule_are_dropped_and_reverted(project):
    command = "touch new; cd vendor/lib; echo x > inner/b; touch new; mv src $HOME/src; ln -s $HOME/src src"
    expected_paths = ("vendor/lib/inner/b", "vendor/lib/new", "vendor/lib/src", "vendor/lib/src/a")
    assert (run_stage(project, command).dropped_paths, list_changed_files(project)) == (expected_paths, ["new"])
    command = f'{ASSERT_CONTENT}; test -z "$(git status --porcelain)"; test -f $HOME/src/a'
    assert run_stage(project, command, run="r2").status == "done"


@pytest.mark.parametrize(
    "command",
    ["git -C vendor/lib commit --allow-empty -m Move", f"git update-index --cacheinfo 160000,{'1' * 40},vendor/lib"],
)
def test_moved_gitlink_is_an_error_in_an_output_and_dropped_elsewhere(project, command):
    assert "vendor/lib is a submodule" in run_stage(project, command).reason
    assert run_stage(project, f"{command}; touch out", "out", run="r2").dropped_paths == ("vendor/lib",)


def test_output_inside_a_submodule_is_an_error(project):
    assert "inside the submodule vendor/lib" in run_stage(project, "touch vendor/lib/out", "vendor/lib/out").reason


def test_deleted_submodule_is_a_change_and_is_restored(project):
    assert run_stage(project, "rm -rf vendor").dropped_paths == ()
    assert list_changed_files(project) == ["vendor/lib"]
    assert run_stage(project, ASSERT_CONTENT, run="r2").status == "done"


def test_idle_checkout_follows_the_gitlink_of_a_new_base(project):
    assert run_stage(project, ASSERT_CONTENT).status == "done"
    project.run_git("submodule", "update", "-q", "--remote")
    project.run_git("commit", "-qam", "Update the submodule")
    assert run_stage(project, "grep -qx later vendor/lib/src/a", run="r2").status == "done"


def test_file_that_is_removed_from_an_idle_submodule_is_restored(project):
    run_stage(project, "true")
    next(project.home.glob("gitflow-zoo-*/*/idle-*/task/work/vendor/lib/src/a")).unlink()
    assert run_stage(project, ASSERT_CONTENT, run="r2").status == "done"
