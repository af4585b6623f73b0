"""The files that a `strict` stage sees."""

import subprocess
import sys

import pytest

from tests.support.sandboxes import requires_bubblewrap
from tests.support.single_stage import list_changed_files, run_stage

pytestmark = requires_bubblewrap


def test_only_workspace_and_mounts_are_visible(user_project):
    project, home = user_project, user_project.home
    for path in (".ssh/key", "data/table", "repo/.env", "repo/local/table", "outside"):
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_text(f"content of {path}\n")
    script = f"cat ~/.ssh/key ~/data/table {project.root}/{{.env,local/table}} {home}/outside | grep content"
    assert project.run_probe(script, "none").count("content of") == 5
    assert "content of" not in project.run_probe(script, "strict")
    output = project.run_probe(f"{script}; touch ~/data/new", "strict", mounts=["~/data", "local/table"])
    assert output.count("content of") == 2 and "Read-only" in output


def test_host_socket_files_are_unreachable(user_project):
    script = f"test -e {user_project.home}/agent.sock && echo visible; ls -d /run /var/run /home/*/.ssh /etc/shadow"
    (user_project.home / "agent.sock").touch()
    assert "visible" in user_project.run_probe(script, "none")
    assert all("No such file" in line for line in user_project.run_probe(script, "strict").splitlines())


def test_history_has_base_but_no_drafts_of_other_runs(user_project):
    project = user_project
    project.run_git("tag", "v1")
    project.commit_files({"second.txt": "second\n"})
    project.run_probe("echo 2a9d1 | rev", "process")
    script = "git rev-list --count origin/main; git describe --tags --abbrev=0"
    script += "; git cat-file --batch-all-objects --batch | grep -ac ^2a9d1"
    assert project.run_probe(script, "none") == "2\nv1\n1"
    assert project.run_probe(script, "strict") == "2\nv1\n0"
    project.run_git("commit", "-q", "--allow-empty", "-m", "Third")
    assert project.run_probe(f"git commit -q --allow-empty -m Stage; git fsck; {script}", "strict") == "3\nv1\n0"


def test_history_false_gives_only_base_commit(project):
    project.commit_files({"README.md": "Changed.\n"})
    command = "git cat-file --batch-all-objects --batch-check | wc -l >count.txt"
    run_stage(project, command, "count.txt", sandbox="strict", history=False)
    assert project.read_file("count.txt") == "3\n"


@pytest.mark.parametrize("last_command", ["true", "mv ~/gitflow-zoo-* ~/moved", "chmod 500 ~"])
def test_private_directories_do_not_reach_next_task(project, last_command):
    command = "for path in ~/mark /tmp/mark /dev/shm/mark; do test ! -e $path; touch $path; done"
    stage = {
        "run": f"{command}; touch /mark /dev/mark && exit 1; {last_command}",
        "sandbox": "strict",
        "foreach": [1, 2, 3],
    }
    state = project.run_spec({"concurrency": 1, "stages": {"work": stage}})
    assert (state.status, (project.home / "mark").exists()) == ("completed", False)


def test_summary_symlink_is_not_followed_by_engine(project):
    (project.home / "private").write_text("private text")
    task = run_stage(project, f'ln -s {project.home}/private "$ZOO_SUMMARY"; touch new.txt', sandbox="strict")
    assert (task.status, task.summary) == ("done", "")


def test_missing_mount_is_named(project):
    assert "~/data does not exist" in run_stage(project, "true", sandbox="strict", mounts=["~/data"]).reason


@pytest.mark.parametrize("level", ["strict", "process"])
@pytest.mark.parametrize("mechanism", ["path file", "finder"])
def test_editable_install_imports_workspace(project, level, mechanism):
    project.commit_files({"src/package/__init__.py": "VALUE = 'clone'\n"})
    venv = project.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [site_directory] = venv.glob("lib/python3*/site-packages")
    if mechanism == "finder":
        finder = f"MAPPING = {{'package': '{project.root}/src/package'}}\n"
        finder += "import os, sys; sys.path.append(os.path.dirname(MAPPING['package']))\n"
        (site_directory / "__editable___package_finder.py").write_text(finder)
    path_line = "import __editable___package_finder" if mechanism == "finder" else f"{project.root}/src"
    (site_directory / "package.pth").write_text(f"{path_line}\n")
    project.environ["PATH"] = f"{venv}/bin:{project.environ['PATH']}"
    command = """echo "VALUE = 'workspace'" >src/package/__init__.py
        python -Bc 'import package; print(package.VALUE)' >value"""
    task = run_stage(project, command, sandbox=level)
    assert (project.read_file("value"), task.dropped_paths) == ("workspace\n", ())
    assert list_changed_files(project) == ["src/package/__init__.py", "value"]


def test_installation_on_path_is_visible_without_its_credentials(project):
    for path in (
        ".cargo/bin/tool",
        ".cargo/credentials.toml",
        ".local/share/keyring",
        "apps/app/bin/app",
        "apps/app/lib/data",
    ):
        (project.home / path).parent.mkdir(parents=True, exist_ok=True)
        (project.home / path).touch()
    (project.home / ".local/bin").mkdir()
    (project.home / ".local/bin/app").symlink_to(project.home / "apps/app/bin/app")
    project.environ["PATH"] += "".join(f":{project.home}/{path}" for path in (".cargo/bin", ".local/bin", ""))
    run_stage(project, "(cd; find .cargo .local apps ! -type d | sort) >files", "files", sandbox="strict")
    assert project.read_file("files").split() == [
        ".cargo/bin/tool",
        ".local/bin/app",
        "apps/app/bin/app",
        "apps/app/lib/data",
    ]
