"""Tests of the stage key `prepare`."""

import sys

import pytest

from tests.support.project import ProjectDriver
from tests.support.sandboxes import requires_bubblewrap
from tests.support.single_stage import list_changed_files, run_stage

PREPARE_SCRIPT = 'echo prepare >>"$HOME/trace"; mkdir deps; cat requirements.txt >deps/installed'


@pytest.fixture(autouse=True)
def base_files(project):
    project.commit_files({".gitignore": "deps/\n.venv/\n", "requirements.txt": "first\n"})


def test_tasks_share_one_result_and_each_gets_pristine_copy(project):
    stage = {"run": 'cat deps/installed >>"$HOME/trace"; echo changed >deps/installed'}
    stages = {"items": stage | {"foreach": [1, 2, 3, 4]}, "last": stage | {"depends_on": ["items"]}}
    state = project.run_spec({"defaults": {"prepare": PREPARE_SCRIPT}, "stages": stages})
    assert (state.status, project.trace) == ("completed", ["prepare", *["first"] * 5])


def test_prepared_files_are_neither_outputs_nor_dropped(project):
    task = run_stage(project, "rm .gitignore; cp deps/installed new.txt", prepare=PREPARE_SCRIPT)
    assert (list_changed_files(project), task.dropped_paths) == ([".gitignore", "new.txt"], ())


def test_command_sees_base_and_params_but_no_draft_or_secret(project):
    project.environ["API_KEY"] = "secret-value"
    prepare = 'mkdir deps; echo "$(cat requirements.txt) $ZOO_PARAM_MODE [$API_KEY]" >deps/seen'
    stages = {
        "write": {"run": "echo draft >requirements.txt", "outputs": ["code"]},
        "test": {
            "run": 'cat requirements.txt deps/seen >"$HOME/trace"',
            "inputs": ["code"],
            "prepare": prepare,
            "secrets": "API_KEY",
        },
    }
    project.run_spec({"params": {"mode": {"default": "fast"}}, "artifacts": {"code": "./"}, "stages": stages})
    assert project.trace == ["draft", "first", "fast", "[]"]


@pytest.mark.parametrize("key_file", ["requirements.txt", "**/req*.txt"])
def test_result_lasts_until_key_files_or_params_change(project, key_file):
    stage = {"run": 'cat deps/installed >>"$HOME/trace"', "prepare": {"run": PREPARE_SCRIPT, "key_files": key_file}}
    project.run_spec({"params": {"mode": {"default": "a"}}, "stages": {"work": stage}})
    project.commit_files({"other.txt": "other\n"})
    project.run_spec(run="r2")
    project.commit_files({"requirements.txt": "second\n"})
    project.run_spec(run="r3")
    project.run_spec(params={"mode": "b"}, run="r4")
    assert project.trace == ["prepare", "first", "first", "prepare", "second", "prepare", "second"]


def test_result_with_deleted_file_is_made_again(project):
    run_stage(project, "cp deps/installed new.txt", prepare=PREPARE_SCRIPT)
    [path] = project.home.glob("gitflow-zoo-*/*/prepared/*/files/deps/installed")
    path.unlink()
    assert run_stage(project, "cp deps/installed new.txt", prepare=PREPARE_SCRIPT, run="r2").status == "done"
    assert project.trace == ["prepare"] * 2


def test_failure_fails_task_instead_of_looping(project):
    task = run_stage(project, "true", prepare="echo no index; exit 3", loop={"max": 3})
    assert (task.round, task.reason, task.captured_output) == (
        1,
        "`prepare` failed: the command exited with status 3",
        "no index\n",
    )


def test_failure_output_names_changes_that_were_not_kept(project):
    task = run_stage(project, "cat build/tool", prepare="mkdir build; touch build/tool")
    assert "`prepare` changed build/tool. Only paths that .gitignore ignores are kept" in task.captured_output


@pytest.mark.parametrize("level", ["process", pytest.param("strict", marks=requires_bubblewrap)])
def test_virtual_environment_works_in_every_workspace(project, canary_server, level):
    prepare = f"""{sys.executable} -m venv --without-pip .venv
        printf '#!%s\\nimport sys; assert sys.prefix == sys.argv[1]\\n' "$PWD/.venv/bin/python" >.venv/bin/tool
        chmod +x .venv/bin/tool
        .venv/bin/python -c 'import urllib.request as u; u.urlopen("http://127.0.0.1:{canary_server.port}")'"""
    stage = {"run": '.venv/bin/tool "$PWD/.venv"', "prepare": prepare, "sandbox": level, "foreach": [1, 2, 3]}
    assert project.run_spec({"stages": {"work": stage}}).status == "completed"
    assert len(canary_server.requests) == 1


def test_bytecode_and_named_pipes_are_not_kept(project):
    project.commit_files({".gitignore": "deps/\n__pycache__/\n"})
    prepare = "mkdir deps __pycache__; mkfifo deps/pipe; touch deps/file __pycache__/module.pyc"
    run_stage(project, "ls deps >out.txt; test ! -e __pycache__", "out.txt", prepare=prepare)
    assert project.read_file("out.txt") == "file\n"


@requires_bubblewrap
def test_each_worktree_has_its_own_result(project):
    project.run_git("worktree", "add", "-q", "--detach", str(project.home / "linked"))
    for index, root in enumerate((project.root, project.home / "linked")):
        keys = {"prepare": "mkdir deps; pwd >deps/root", "sandbox": "strict", "run": f"r{index}"}
        task = run_stage(ProjectDriver(project.home, root), 'test "$(cat deps/root)" = "$PWD"', **keys)
        assert task.status == "done"


@requires_bubblewrap
def test_private_index_is_used_without_credentials_and_package_store_is_kept(project):
    (project.home / ".npmrc").write_text("registry=https://user:secret@index.test/\n//index.test/:_authToken=secret\n")
    project.environ["PIP_INDEX_URL"] = "https://user:secret-value@index.test/simple"
    prepare = 'mkdir -p "$CARGO_HOME"; { cat ~/.npmrc; echo "$PIP_INDEX_URL"; } >"$CARGO_HOME/seen"'
    task = run_stage(project, 'test ! -e ~/.npmrc; cp "$CARGO_HOME/seen" out.txt', prepare=prepare, sandbox="strict")
    assert project.read_file("out.txt") == "registry=https://index.test/\nhttps://index.test/simple\n"
    assert (list_changed_files(project), task.dropped_paths) == (["out.txt"], ())
