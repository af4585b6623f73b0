"""Tests that .gitattributes converts a workspace's files as `git checkout` and `git add` do."""

import random

import pytest

from gitflow_zoo.workspace import checkout
from gitflow_zoo.workspace.pool import WorkspacePool
from tests.support.single_stage import list_changed_files, run_stage

ASSERT_CRLF = r"printf 'a\r\nb\r\n' | cmp - "
ASSERT_LF = r"printf 'a\nb\n' | cmp - "


@pytest.fixture(autouse=True)
def commit_attributes(project):
    project.commit_files({"src/legacy.txt": "a\r\nb\r\n"})
    project.commit_files({".gitattributes": "* text=auto\n*.bat eol=crlf\n*.raw -text\n", "src/a.bat": "a\nb\n"})


def test_file_is_converted_and_is_no_change_if_only_touched(project, has_checkout):
    command = f"{ASSERT_CRLF} src/a.bat; touch src/a.bat src/legacy.txt out"
    task = run_stage(project, command, "out", input_path="src/", checkout=has_checkout)
    assert (task.status, task.dropped_paths) == ("done", ())


def test_outputs_are_normalized_as_by_git_add(project, has_checkout):
    command = r"cd src; printf 'c\r\n' | tee -a a.bat legacy.txt new.txt new.raw"
    run_stage(project, command, "src/", input_path="src/", checkout=has_checkout)
    contents = [project.read_file(f"src/{name}") for name in ("a.bat", "legacy.txt", "new.txt", "new.raw")]
    assert contents == ["a\nb\nc\n", "a\r\nb\r\nc\r\n", "c\n", "c\r\n"]


def test_inputs_and_restored_files_are_converted(project):
    stages = {
        "write": {"run": r"git diff --quiet; printf 'a\nb\n' > new.bat; rm src/a.bat", "outputs": ["new"]},
        "read": {"run": f"{ASSERT_CRLF} new.bat; {ASSERT_CRLF} src/a.bat; git diff --quiet", "inputs": ["new"]},
    }
    assert project.run_spec({"artifacts": {"new": "new.bat"}, "stages": stages}).status == "completed"


def test_attributes_that_a_task_changes_apply_to_its_outputs_and_readers_only(project):
    stages = {
        "write": {"run": r"echo '*.raw text' > .gitattributes; printf 'c\r\n' > a.raw", "outputs": ["tree"]},
        "read": {"run": f"{ASSERT_LF} src/a.bat", "inputs": ["tree"]},
        "other": {"run": f"{ASSERT_CRLF} src/a.bat", "inputs": [], "depends_on": "read"},
    }
    assert project.run_spec({"artifacts": {"tree": "./"}, "stages": stages}).status == "completed"
    assert project.read_file("a.raw") == "c\n"


def test_idle_checkout_follows_the_attributes_of_a_new_base(project):
    assert run_stage(project, f"{ASSERT_CRLF} src/a.bat").status == "done"
    project.commit_files({".gitattributes": None})
    assert run_stage(project, f"{ASSERT_LF} src/a.bat", run="r2").status == "done"


@pytest.mark.parametrize("seed", range(3))
def test_reused_workspace_is_converted_like_a_new_one(project, monkeypatch, has_checkout, seed):
    rng, paths = random.Random(seed), ["a", "d/a", "d/b"]
    monkeypatch.setattr(checkout, "MAX_RESTORED_FILE_COUNT", [0, 1, 500][seed])
    with project.open_zoo() as zoo:
        trees, pool = zoo.store.trees, WorkspacePool(zoo.store.trees, project.environ)

        def generate_tree():
            rules = [b"", b"a eol=crlf\n", b"* eol=crlf\n", b"a eol=lf\n"]
            files = {path: rng.choice(rules) for path in (".gitattributes", "d/.gitattributes")}
            files |= {path: rng.choice([b"x\n", b"y\n"]) for path in paths}
            return trees.edit_tree("", {path: trees.write_blob(content) for path, content in files.items()})

        for iteration in range(15):
            if iteration % 3 == 0:
                base_commit = zoo.store.objects.write_commit(trees.ensure_tree_oid(generate_tree()), [], b"Base\n")
            tree = rng.choice([generate_tree(), trees.get_commit_tree(base_commit)])
            with pool.acquire_workspace(has_checkout) as workspace:
                workspace.populate_files(tree, "", base_commit, {})
            project.run_git("read-tree", "--reset", "-u", trees.ensure_tree_oid(""))
            project.run_git("read-tree", "--reset", "-u", trees.ensure_tree_oid(tree))
            for path in paths:
                assert (workspace.root / path).read_bytes() == (project.root / path).read_bytes()
            for path in rng.sample([*paths, ".gitattributes"], rng.randint(0, 2)):
                (workspace.root / path).unlink()
            with pool.release_workspace(workspace, is_reusable=True):
                pass
            if rng.random() < 0.3:
                pool.close()


def test_working_tree_encoding_is_converted_in_both_directions(project):
    project.commit_files({"src/.gitattributes": "*.rc working-tree-encoding=UTF-16LE\n", "src/a.rc": b"a\0"})
    run_stage(project, r"printf 'a\0' | cmp - src/a.rc; printf 'b\0' >> src/a.rc")
    assert project.read_file("src/a.rc") == "ab"


def test_engine_runs_no_filter_or_hook_that_a_stage_configures(project):
    command = r"""for key in filter.x.clean filter.x.smudge core.fsmonitor; do
          git config $key "echo ran >> $HOME/trace; cat"
        done; echo '* filter=x eol=crlf' > .gitattributes; printf 'c\r\n' > new.txt; touch src/a.bat"""
    run_stage(project, command)
    assert project.trace == []
    assert list_changed_files(project) == [".gitattributes", "new.txt"]
