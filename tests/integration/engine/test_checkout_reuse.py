"""Tests that a reused checkout is indistinguishable from a new one for each task."""

import os

import pytest

from gitflow_zoo.workspace import access_monitor, base, checkout
from gitflow_zoo.workspace.stat_snapshot import StatSnapshot

BASE_FILES = {"src/a.txt": "a\n", "src/deep/b.txt": "b\n", "old/kept.txt": "c\n"}
ASSERT_CLEAN_SCRIPT = (
    'test -z "$(git status --porcelain --ignored)"; test -L link; test -z "$(find . -empty ! -path "./.git/*")"'
)


@pytest.fixture(params=["default", "restored-by-git", "monitored"])
def project_with_base(request, project, monkeypatch):
    if request.param == "restored-by-git":
        monkeypatch.setattr(checkout, "MAX_RESTORED_FILE_COUNT", 0)
    commit_base_files(project)
    if request.param == "monitored":
        enable_access_monitor(monkeypatch)
    return project


def enable_access_monitor(monkeypatch):
    monkeypatch.setattr(base, "MIN_MONITORED_FILE_COUNT", 0)
    monkeypatch.setattr(base, "MAX_UNMONITORED_SCAN_COUNT", 0)


def commit_base_files(project):
    (project.root / "link").symlink_to("README.md")
    project.run_git("add", "link")
    project.commit_files(BASE_FILES)


def get_idle_checkout(project):
    (checkout_directory,) = project.home.glob("gitflow-zoo-*/*/idle-*")
    return checkout_directory


def build_single_stage_spec(command, path="./"):
    return {"artifacts": {"out": path}, "stages": {"work": {"run": command, "outputs": ["out"]}}}


@pytest.mark.parametrize(
    "modification_script",
    [
        "rm -r src; ln -s $HOME/outside src",
        "rm -r src; echo file > src",
        "rm README.md; mkdir README.md; touch README.md/a",
        "rm link; echo plain > link",
        "chmod +x src/a.txt; echo b > src/a.txt; echo changed > given.txt",
        "rm given.txt; git clean -fdxq; git stash -uq || true",
        "mkdir -p src/deep/new/empty",
        "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm more",
        "chmod -R a-w src old; chmod 600 README.md; chmod 2700 .",
        "chmod 000 src/deep",
        "git init -q src; mkfifo src/deep/pipe; touch -d tomorrow README.md",
        "ln src/a.txt ../alias; echo b >> ../alias; rm ../alias",
        "mv src ../moved; mkdir src",
        "mv .git $HOME/moved; ln -s $HOME/moved .git",
    ],
)
def test_checkout_is_reset_after_any_modification_by_stage(project_with_base, modification_script):
    external_file = project_with_base.home / "outside/a.txt"
    external_file.parent.mkdir()
    external_file.write_text("not ours")
    unexpected_file_filter = r"\( ! -perm -u+w -o ! -perm -o+r -o -type p -o -newer $ZOO_CONTEXT -o -path './*/.git' \)"
    check_script = f'test -z "$(find . -path ./.git -prune -o {unexpected_file_filter} -print)"; '
    base_commit = project_with_base.run_git("rev-parse", "HEAD")
    check_script += f"{ASSERT_CLEAN_SCRIPT}; test ! -L .git; test $(git rev-parse HEAD) = {base_commit}"
    stages = {
        "give": {"run": "echo given > given.txt; echo new > old/new.txt", "outputs": ["given", "old"]},
        "mess": {"run": f"test ! -e old/kept.txt; {modification_script}", "depends_on": "give"},
        "look": {"run": check_script, "depends_on": "mess", "inputs": []},
    }
    state = project_with_base.run_spec({"artifacts": {"given": "given.txt", "old": "old/"}, "stages": stages})
    assert (state.status, external_file.read_text()) == ("completed", "not ours")


@pytest.mark.parametrize(
    ("script", "expected_diff"),
    [
        ("echo z > src/a.txt", "M src/a.txt"),
        ("cp -p src/a.txt was; echo z > src/a.txt; touch -r was src/a.txt; rm was", "M src/a.txt"),
        ("chmod +x src/a.txt", "M src/a.txt"),
        ("touch src/a.txt; cp src/deep/b.txt b; mv b src/deep/b.txt; echo new > new.txt", "A new.txt"),
        ("mkdir -p src/deep/x/y; echo new > src/deep/x/y/é.txt", "A src/deep/x/y/é.txt"),
        ("mv src/deep src/low", "D src/deep/b.txt A src/low/b.txt"),
        ("rm src/a.txt; mkdir src/a.txt; echo new > src/a.txt/in", "D src/a.txt A src/a.txt/in"),
    ],
)
def test_change_immediately_after_checkout_is_detected(project_with_base, script, expected_diff):
    for run_id in "fresh", "again":
        assert project_with_base.run_spec(build_single_stage_spec(script), run=run_id).status == "completed"
        diff = project_with_base.run_git(
            "-c", "core.quotepath=off", "diff", "--name-status", "--no-renames", "main", f"zoo/{run_id}/main"
        )
        assert diff.split() == expected_diff.split()


@pytest.mark.parametrize("corrupt_file", [os.unlink, lambda path: os.truncate(path, 0)], ids=["deleted", "truncated"])
@pytest.mark.parametrize("corrupted_path", ["task/work/src/deep/b.txt", "task/work/.git/HEAD", "git/index", "known"])
def test_idle_checkout_with_deleted_or_truncated_file_is_repaired(project, corrupted_path, corrupt_file):
    commit_base_files(project)
    project.run_spec(build_single_stage_spec("echo 1 > out.txt", "out.txt"))
    corrupt_file(get_idle_checkout(project) / corrupted_path)
    spec = build_single_stage_spec(f"{ASSERT_CLEAN_SCRIPT}; cp src/deep/b.txt out.txt", "out.txt")
    assert project.run_spec(spec, run="r2").status == "completed"


def test_idle_checkout_receives_new_base_and_tags(project_with_base):
    spec = build_single_stage_spec("{ git tag; cat src/a.txt; } > out.txt", "out.txt")
    project_with_base.run_spec(spec)
    project_with_base.run_git("tag", "v1")
    project_with_base.run_spec(spec, run="r2")
    project_with_base.commit_files({"src/a.txt": "z\n"})
    project_with_base.run_spec(spec, run="r3")
    outputs = [project_with_base.read_file("out.txt", f"zoo/r{run_number}/main") for run_number in (1, 2, 3)]
    assert outputs == ["a\n", "v1\na\n", "v1\nz\n"]


def test_submodule_is_reset_for_each_task_and_cannot_change_commit(project_with_base):
    source = project_with_base.create_clone("source")
    project_with_base.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source.root), "mod")
    project_with_base.run_git("commit", "-q", "-m", "Add a submodule")
    script = 'test -z "$(git status --porcelain)"; git submodule update --init; '
    script += "echo stray | tee mod/stray mod/src/a.txt new.txt"
    for run_id in "r1", "r2":
        state = project_with_base.run_spec(build_single_stage_spec(script), run=run_id)
        assert state.tasks["work"].dropped_paths == ("mod/src/a.txt", "mod/stray")
        assert project_with_base.run_git("diff", "--name-only", "main", f"zoo/{run_id}/main") == "new.txt"
    state = project_with_base.run_spec(build_single_stage_spec(f"{script}; git -C mod commit -am Move"), run="r3")
    assert "mod is a submodule" in state.tasks["work"].reason


def test_input_is_newer_than_restored_base_file(project_with_base):
    check_input_script = "test src/a.txt -nt src/deep/b.txt; git diff --name-only | grep -qx src/a.txt"
    stages = {
        "edit": {"run": "echo z > src/a.txt", "outputs": ["out"]},
        "build": {"run": f"{check_input_script}; sleep 0.01; echo built > src/deep/b.txt", "depends_on": "edit"},
        "again": {"run": check_input_script, "depends_on": "build", "inputs": ["out"]},
    }
    assert project_with_base.run_spec({"artifacts": {"out": "src/a.txt"}, "stages": stages}).status == "completed"


@pytest.mark.parametrize("has_checkout", [True, False])
def test_each_item_receives_unmodified_input_directory(project_with_base, has_checkout):
    create_script = 'mkdir -p data/in; for name in a b in/c; do echo "$name" > "data/$name"; done'
    check_and_modify_script = (
        'test "$(cat data/a data/b data/in/c | xargs)" = "a b in/c"; test $(find data | wc -l) = 5; '
    )
    check_and_modify_script += "echo z > data/a; rm -r data/in; touch data/new"
    stages = {
        "make": {"run": create_script, "outputs": ["data"]},
        "read": {"run": check_and_modify_script, "inputs": ["data"], "foreach": [1, 2, 3]},
        "last": {"run": "test ! -e data", "depends_on": "read", "inputs": []},
    }
    spec = {"concurrency": 1, "defaults": {"checkout": has_checkout}, "artifacts": {"data": "data/"}, "stages": stages}
    assert project_with_base.run_spec(spec).status == "completed"


def test_checkout_inherits_no_umask_or_sibling_directory_from_previous_run(project):
    project.write_spec({"stages": {"work": {"run": "mkdir ../build; find README.md -perm -o+r >>$HOME/trace"}}})
    for umask in 0o077, 0o022, 0o022:
        project.run_cli("run", "flow", umask=umask)
    assert project.trace == ["README.md"] * 2


@pytest.mark.skipif(not access_monitor.read_watch_limit(), reason="needs inotify")
def test_monitored_checkout_examines_only_touched_files(project, monkeypatch):
    enable_access_monitor(monkeypatch)
    commit_base_files(project)
    examined_paths, original_lstat = [], os.lstat

    def record_lstat(path, **options):
        examined_paths.append(path)
        return original_lstat(path, **options)

    monkeypatch.setattr(os, "lstat", record_lstat)
    stages = {"work": {"foreach": [1, 2, 3, 4], "run": "echo more >> src/a.txt"}}
    assert project.run_spec({"concurrency": 1, "stages": stages}).status == "completed"
    assert examined_paths.count("old/kept.txt") == 1


def test_idle_checkout_contains_no_run_files(project_with_base):
    stages = {"make": {"run": "echo private > out.txt", "outputs": ["out"]}, "read": {"run": "true", "inputs": ["out"]}}
    project_with_base.run_spec({"artifacts": {"out": "out.txt"}, "stages": stages})
    work_tree = get_idle_checkout(project_with_base) / "task/work"
    assert sorted(os.listdir(work_tree)) == [".git", "README.md", "link", "old", "src"]


def test_snapshot_backdates_newest_file_so_that_later_writes_are_detected(tmp_path):
    (tmp_path / "a").write_text("a")
    original_mtime_ns = os.stat(tmp_path / "a").st_mtime_ns
    assert not any(StatSnapshot.scan_directory(tmp_path).compute_diff(tmp_path))
    assert 0 < original_mtime_ns - os.stat(tmp_path / "a").st_mtime_ns <= 3 * 10**9
