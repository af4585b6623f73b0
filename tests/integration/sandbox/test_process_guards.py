"""What neither sandbox level lets a stage reach. Each probe also runs with `sandbox: none`, where it must succeed."""

import json
import shlex

import pytest

from tests.support.processes import UNIQUE_SLEEP_SECONDS, find_sleep_processes
from tests.support.project import wait_until
from tests.support.sandboxes import PYTHON, PYTHON_WITH_ZOO, requires_bubblewrap
from tests.support.single_stage import run_stage

pytestmark = requires_bubblewrap
CANARY = "canary-7f3a9c"
SANDBOX_LEVELS = ["process", "strict"]


def list_available_levels(project):
    return ["process"] if "bwrap" in project.python_command else SANDBOX_LEVELS


def test_engine_environment_is_unreadable(any_kernel_project):
    project = any_kernel_project
    project.environ |= {"GITHUB_TOKEN": f"token-{CANARY}", "CLOUD_KEY": f"cloud-{CANARY}"}
    # Only the engine's own processes are read: the stage's ancestors up to the engine, and their children.
    script = """
        pid=$$
        while pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status) && [ "${pid:-0}" != 0 ]; do
          grep -aoh '[a-z]*-canary-[0-9a-f]*' /proc/$pid/environ
          if grep -q 'gitflow_zoo.run' /proc/$pid/cmdline; then
            for child in $(pgrep -P $pid); do grep -aoh '[a-z]*-canary-[0-9a-f]*' /proc/$child/environ; done; break
          fi
        done; echo done"""
    leaks = project.run_probe(script, "none")
    assert f"token-{CANARY}" in leaks and f"cloud-{CANARY}" in leaks
    for level in list_available_levels(project):
        output = project.run_probe(script, level)
        assert CANARY not in output and output.endswith("done")


def test_credential_files_are_unreadable(user_project):
    project, home = user_project, user_project.home
    paths = [".git-credentials", ".netrc", ".config/gh/hosts.yml", "app.pem", "store", "repo/.git/zoo/env"]
    for path in paths:
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(f"{CANARY} {path}\n")
    (home / "included").write_text(f'[http "https://forge.test/"]\nextraheader = Authorization: {CANARY}\n')
    project.run_git("config", "include.path", str(home / "included"))
    project.run_git("config", "credential.helper", "store --file ~/store")
    project.run_git("config", "remote.origin.url", f"https://user:{CANARY}@forge.test/a.git")
    project.environ["ZOO_APP_KEY"] = str(home / "app.pem")
    paths += ["included", "repo/.git/config"]
    script = f"cd {home}; cat {' '.join(paths)}"
    assert project.run_probe(script, "none").count(CANARY) == len(paths)
    assert CANARY not in project.run_probe(script, "process")
    assert CANARY not in project.run_probe(script, "strict", mounts=[str(home.parent / home.name)])


def test_repository_is_read_only(user_project):
    root = user_project.root
    for level in [*SANDBOX_LEVELS, "none"]:
        user_project.run_probe(f"touch {root}/{level} {root}/.git/{level}; echo", level)
    assert [path.name for level in [*SANDBOX_LEVELS, "none"] for path in root.rglob(level)] == ["none", "none"]


def test_stage_cannot_approve_gate(any_kernel_project):
    project = any_kernel_project
    stage = {"run": "echo text >draft.txt", "outputs": ["draft"], "gate": "review"}
    project.write_spec(
        {"artifacts": {"draft": "draft.txt"}, "gates": {"review": {}}, "stages": {"draft": stage}}, "gated"
    )
    project.run_cli("run", "gated", "--id", "gated", expected_exit_code=None)
    script = f"cd {project.root}; {shlex.join(PYTHON_WITH_ZOO)} -m gitflow_zoo approve gated"
    for level, expected_status in [
        *((level, "waiting_gate") for level in list_available_levels(project)),
        ("none", "completed"),
    ]:
        project.run_probe(script, level)
        assert json.loads(project.run_cli("status", "gated", "--json").stdout)["status"] == expected_status


def test_other_workspaces_are_out_of_reach(user_project):
    stages = {"first": {"run": "true", "checkout": False}}
    script = f"find {user_project.home}/gitflow-zoo-* -name scratch -o -name stage-index -o -name git | wc -l"
    counts = {
        level: user_project.run_probe(script, level, stages=stages, depends_on=["first"])
        for level in ("none", *SANDBOX_LEVELS)
    }
    assert counts == {"none": "3", "process": "1", "strict": "1"}


def test_no_process_outlives_its_task(any_kernel_project):
    script = f"(env -i setsid sleep {UNIQUE_SLEEP_SECONDS} >/dev/null 2>&1 &); sleep 0.1; echo"
    for level in list_available_levels(any_kernel_project):
        any_kernel_project.run_probe(script, level)
        assert find_sleep_processes() == []
    any_kernel_project.run_probe(script, "none")
    [process] = find_sleep_processes()
    process.kill()


@pytest.mark.parametrize("level", SANDBOX_LEVELS)
def test_killed_engine_leaves_no_process(project, level):
    script = f"env -i setsid sleep {UNIQUE_SLEEP_SECONDS} & wait"
    project.write_spec({"stages": {"work": {"run": script, "sandbox": level}}})
    with project.spawn_cli("run", "flow") as engine:
        wait_until(find_sleep_processes)
        engine.kill()
    assert wait_until(lambda: not find_sleep_processes())


@pytest.mark.parametrize("level", SANDBOX_LEVELS)
def test_timeout_sends_sigterm_first(project, level):
    script = "trap 'echo cleaned up; exit 1' TERM; sleep 60 & wait"
    task = project.run_spec({"stages": {"work": {"run": script, "sandbox": level, "timeout": "1s"}}}).tasks["work"]
    assert ("timed out" in task.reason, task.captured_output) == (True, "cleaned up\n")


def test_parallel_tasks_have_different_process_ids(project):
    project.run_spec({"stages": {"work": {"run": 'echo $$ >>"$HOME/trace"; sleep 0.2', "foreach": [1, 2, 3]}}})
    assert len(set(project.trace)) == 3


def test_process_level_keeps_other_files_and_network(any_kernel_project, canary_server):
    fetch_command = f"import urllib.request as u; print(u.urlopen('http://127.0.0.1:{canary_server.port}').read())"
    output = any_kernel_project.run_probe(f'echo text >~/new; cat ~/new; {PYTHON} -c "{fetch_command}"', "process")
    assert output == "text\nb'canary-response'"


def test_strict_stage_is_refused_before_any_work_without_namespaces(restricted_project):
    stages = {"first": {"run": 'echo ran >>"$HOME/trace"'}, "second": {"run": "true", "sandbox": "strict"}}
    restricted_project.write_spec({"stages": stages})
    error = restricted_project.run_cli("run", "flow", expected_exit_code=2).stderr
    assert "second needs the strict sandbox" in error and "sysctl" in error
    assert (restricted_project.trace, "zoo/" in restricted_project.dump_refs()) == ([], False)
    report = restricted_project.run_cli("doctor", expected_exit_code=1).stdout
    assert "first: process; second: strict" in report and "a stage can read credential files" in report


def test_path_and_tmpdir_inside_clone_are_redirected(project):
    project.commit_files({"bin/tool": "echo clone\n"})
    (project.root / "bin/tool").chmod(0o755)
    project.environ |= {"PATH": f"{project.root}/bin:{project.environ['PATH']}", "TMPDIR": f"{project.root}/tmp"}
    run_stage(project, "mktemp; echo 'echo draft' >bin/tool; chmod +x bin/tool; tool >out.txt", "out.txt")
    assert project.read_file("out.txt") == "draft\n"
