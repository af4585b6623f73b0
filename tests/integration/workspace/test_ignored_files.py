"""Tests that directory outputs omit the new files that .gitignore ignores."""

import os
import subprocess

import pytest

from tests.support.single_stage import list_changed_files, run_stage

IGNORE_RULES = ".env\nnode_modules/\n__pycache__/\n.venv\n*.log\n!kept.log\n"


@pytest.fixture(autouse=True)
def commit_ignore_rules(project):
    project.commit_files({".gitignore": IGNORE_RULES})


def test_ignored_files_are_dropped_and_an_ignored_directory_is_one_entry(project, has_checkout):
    command = """mkdir -p node_modules/a src/__pycache__ .venv/bin; ln -s /bin/sh .venv/bin/python
        touch .env node_modules/a/b src/__pycache__/a.pyc src/a.py src/a.log src/kept.log ':(top)a.log' __pycache__"""
    task = run_stage(project, command, checkout=has_checkout)
    assert task.dropped_paths == (".env", ".venv/", ":(top)a.log", "node_modules/", "src/__pycache__/", "src/a.log")
    assert list_changed_files(project) == ["__pycache__", "src/a.py", "src/kept.log"]


def test_rules_above_a_directory_output_apply(project, has_checkout):
    task = run_stage(project, "touch site/index site/.env", "site/", checkout=has_checkout)
    assert (task.dropped_paths, list_changed_files(project)) == (("site/.env",), ["site/index"])


def test_rules_of_both_the_base_and_the_result_apply(project):
    project.commit_files({"a/.gitignore": "/old\n"})
    command = "rm a/.gitignore; echo '!.env' > .gitignore; mkdir b; echo /new > b/.gitignore; touch .env a/old b/new"
    assert run_stage(project, command).dropped_paths == (".env", "a/old", "b/new")
    assert list_changed_files(project) == [".gitignore", "a/.gitignore", "b/.gitignore"]


def test_directory_that_ignores_itself_is_one_entry(project):
    task = run_stage(project, "mkdir -p env/bin; echo '*' > env/.gitignore; ln -s /bin/sh env/bin/python")
    assert (task.status, task.dropped_paths) == ("done", ("env/",))


def test_rules_that_are_not_in_the_base_or_the_result_do_not_apply(project):
    (project.home / "rules").write_text("*\n")
    command = """echo a > .git/info/exclude; git config core.excludesFile "$HOME/rules"; echo b >> .gitignore
        touch site/a site/b"""
    assert run_stage(project, command, "site/").dropped_paths == (".gitignore",)
    assert list_changed_files(project) == ["site/a", "site/b"]


@pytest.mark.parametrize("command", ['ln -s "$HOME/rules"', "mkfifo"])
def test_ignore_file_that_is_not_a_regular_file_is_not_read(project, command):
    (project.home / "rules").write_text("*\n")
    assert "site/.gitignore is" in run_stage(project, f"{command} site/.gitignore; touch site/a", "site/").reason


def test_tracked_files_count_although_they_match(project, has_checkout):
    project.commit_files({"site/a.log": "old", "site/node_modules/patched": "old"})
    command = "cd site; mkdir node_modules; echo new | tee a.log b.log node_modules/patched node_modules/other"
    task = run_stage(project, command, "site/", checkout=has_checkout)
    assert task.dropped_paths == ("site/b.log", "site/node_modules/other")
    assert list_changed_files(project) == ["site/a.log", "site/node_modules/patched"]


@pytest.mark.parametrize("rule", ["build/", "dist", "/build/dist/*"])
def test_output_whose_path_is_ignored_keeps_all_files(project, rule):
    project.commit_files({".gitignore": f"{IGNORE_RULES}{rule}\n"})
    assert run_stage(project, "touch build/dist/a build/dist/a.log", "build/dist/").dropped_paths == ()
    assert list_changed_files(project) == ["build/dist/a", "build/dist/a.log"]


def test_stage_cannot_disable_the_base_rules_by_ignoring_its_output(project):
    task = run_stage(project, "echo '*' > dist/.gitignore; touch dist/a dist/.env", "dist/")
    assert (task.dropped_paths, list_changed_files(project)) == (("dist/.env",), ["dist/.gitignore", "dist/a"])


def test_file_output_in_an_ignored_directory_is_kept(project):
    report_path = "site/node_modules/report"
    task = run_stage(project, f"touch {report_path} site/node_modules/other", ["site/", report_path])
    assert (task.dropped_paths, list_changed_files(project)) == (("site/node_modules/other",), [report_path])


def test_error_for_an_output_with_only_ignored_files_names_them(project):
    assert ".gitignore ignores site/a.log" in run_stage(project, "touch site/a.log", "site/").reason


def test_ignored_directory_is_not_walked(project, monkeypatch):
    scanned_paths, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned_paths.append(str(path)) or scandir(path))
    run_stage(project, "mkdir -p node_modules/package; touch node_modules/package/a")
    assert not any("node_modules/package" in path for path in scanned_paths)


def test_large_directory_outside_the_outputs_is_one_entry(project):
    task = run_stage(project, "mkdir cache; touch out $(seq -f cache/%g 60)", "out")
    assert task.dropped_paths == ("cache/",)


def test_rules_are_evaluated_only_for_new_files_in_a_directory_output(project, monkeypatch):
    commands, popen = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda *args, **options: commands.append(args[1]) or popen(*args, **options)
    )
    run_stage(project, "echo more >> README.md; mkdir empty")
    run_stage(project, "mkdir junk; touch out junk/a", "out", run="r2")
    assert sum("check-ignore" in command for command in commands) == 0
    run_stage(project, "mkdir -p a/b/c; touch a/b/c/d; echo e > a/.gitignore", run="r3")
    assert sum("check-ignore" in command for command in commands) == 1
