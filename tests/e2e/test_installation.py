"""Tests zoo as users install it: with pip or uv outside the checkout, or through the README's `./zoo` launcher."""

import json
import os
import platform
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.e2e.act_runner import build_clean_environ, commit_all, run_git, snapshot_project

UV_PATH = Path(sys.executable).with_name("uv")
# A lazy import can hide an undeclared dependency, so resolve them all. Only the extras' packages may be missing.
IMPORT_ALL_SCRIPT = """
import contextlib, importlib, pkgutil, gitflow_zoo

@contextlib.contextmanager
def allow_missing_extras():
    try:
        yield
    except ModuleNotFoundError as error:
        assert error.name in ("boto3", "botocore", "cronsim", "google", "mcp", "openai", "starlette", "uvicorn"), error

for module_info in pkgutil.walk_packages(gitflow_zoo.__path__, "gitflow_zoo."):
    with allow_missing_extras():
        if not module_info.name.endswith("__main__"):
            module = importlib.import_module(module_info.name)
            for name in list(vars(module)):
                with allow_missing_extras():
                    getattr(module, name)
"""


def run_command(*command, cwd, expected_exit_code=0, **environ):
    no_git_config = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    env = build_clean_environ() | no_git_config | environ
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == expected_exit_code, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    return snapshot_project(tmp_path_factory.mktemp("gitflow-zoo"))


@pytest.fixture(scope="module")
def wheel_path(source_directory, tmp_path_factory):
    """The path of a wheel that is built from the source distribution, so that both are tested."""
    output_directory = tmp_path_factory.mktemp("dist")
    run_command(
        UV_PATH, "build", "--quiet", "--python", sys.executable, "--out-dir", output_directory, cwd=source_directory
    )
    return next(output_directory.glob("*.whl"))


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("package_source", ["wheel", "git"])
def test_installed_package_completes_gated_run(package_source, installer, source_directory, wheel_path, tmp_path):
    python, venv = os.environ["ZOO_TEST_PYTHON"], tmp_path / "venv"
    package = wheel_path if package_source == "wheel" else f"git+{source_directory.as_uri()}"
    run_command(python, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    if installer == "pip":
        run_command(python, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile", package, cwd=tmp_path)
    else:
        run_command(UV_PATH, "pip", "install", "--quiet", "--python", venv, package, cwd=tmp_path)

    project_directory = tmp_path / "project"
    run_git(tmp_path, "init", "--quiet", project_directory)

    def run_zoo(*arguments):
        return run_command(venv / "bin/zoo", *arguments, cwd=project_directory)

    run_zoo(
        "init", "--example", "release_notes", *(["--source", source_directory] if package_source == "wheel" else [])
    )
    engine_workflow = (project_directory / ".github/workflows/zoo-engine.yml").read_text()
    assert run_git(source_directory, "rev-parse", "HEAD") in engine_workflow
    commit_all(project_directory, "Add a way to write release notes")
    run_zoo("check")
    run_zoo("run", "release_notes", "--id", "r1")
    run_zoo("reject", "r1", "-m", "title: First light")
    run_zoo("approve", "r1")
    assert '"completed"' in run_zoo("status", "r1", "--json")
    notes = run_git(project_directory, "show", "zoo/r1/main:RELEASE_NOTES.md")
    assert "First light" in notes
    assert "way to write release notes" in notes
    run_command(venv / "bin/python", "-c", IMPORT_ALL_SCRIPT, cwd=project_directory)


def test_launcher_installs_once_and_suggests_runnable_command(tmp_path):
    source_directory = snapshot_project(tmp_path / "a clone")
    first_output = run_command("./zoo", "run", "release_notes", cwd=source_directory)
    assert "Installing" in first_output
    approve_command = re.search(r"\./zoo approve [\w-]+", first_output)[0]
    second_output = run_command(*approve_command.split(), cwd=source_directory)
    assert "completed" in second_output
    assert "Installing" not in second_output
    assert run_git(source_directory, "status", "--porcelain") == ""


def test_launcher_without_ensurepip_suggests_python3_venv(tmp_path):
    source_directory = snapshot_project(tmp_path / "clone")
    (tmp_path / "ensurepip.py").write_text("raise ImportError")
    output = run_command("./zoo", "list", cwd=source_directory, expected_exit_code=2, PYTHONPATH=str(tmp_path))
    assert "apt install python3-venv" in output
    assert not (source_directory / ".venv").exists()


@pytest.fixture
def action_installer(source_directory, tmp_path):
    """A function that runs the Action's installer where uv must download Python, and can find only `downloads`."""

    def run_installer(downloads, expected_exit_code, python_preference="only-managed", extras=""):
        (tmp_path / "downloads.json").write_text(json.dumps(downloads))
        return run_command(
            "bash",
            source_directory / ".github/actions/zoo/install.sh",
            cwd=tmp_path,
            expected_exit_code=expected_exit_code,
            PATH=f"{UV_PATH.parent}:{os.defpath}",
            RUNNER_TOOL_CACHE=str(tmp_path / "tool-cache"),
            GITHUB_OUTPUT=str(tmp_path / "output"),
            ZOO_EXTRAS=extras,
            UV_PYTHON_PREFERENCE=python_preference,
            UV_PYTHON_DOWNLOADS_JSON_URL=(tmp_path / "downloads.json").as_uri(),
        )

    return run_installer


def test_action_installs_extras_with_python_from_runner_image(action_installer, tmp_path):
    (version_directory := tmp_path / "tool-cache/Python/3.15.0").mkdir(parents=True)
    (version_directory / "x64").symlink_to(python_prefix := Path(os.environ["ZOO_TEST_PYTHON"]).parents[1])
    (version_directory / "x64.complete").touch()
    action_installer({}, 0, python_preference="only-system", extras="openai, serve")
    venv_python = Path((tmp_path / "output").read_text().strip().removeprefix("python="))
    assert venv_python.resolve().is_relative_to(python_prefix.resolve())
    run_command(venv_python, "-I", "-c", "import gitflow_zoo.api, openai, starlette", cwd=tmp_path)


def test_action_downloads_python_into_tool_cache(action_installer, tmp_path):
    python, archive_path = os.environ["ZOO_TEST_PYTHON"], tmp_path / "python.tar"
    with tarfile.open(archive_path, "w") as archive:
        archive.add(Path(python).parents[1], "python")
    version = run_command(python, "-c", "import platform; print(platform.python_version())", cwd=tmp_path).strip()
    download = dict(zip(("major", "minor", "patch"), map(int, version.split(".")), strict=True)) | {
        "name": "cpython",
        "arch": {"family": platform.machine()},
        "os": "linux",
        "libc": "gnu",
        "url": archive_path.as_uri(),
    }
    action_installer({f"cpython-{version}-linux-{platform.machine()}-gnu": download}, 0)
    venv_python = Path((tmp_path / "output").read_text().strip().removeprefix("python="))
    assert venv_python.resolve().is_relative_to(tmp_path / "tool-cache")
    assert "--spec" in run_command(venv_python, "-I", "-m", "gitflow_zoo", "action", "--help", cwd=tmp_path)


def test_action_names_remedy_if_python_cannot_be_downloaded(action_installer):
    assert "::error::uv found no Python 3.15" in action_installer({}, 2)
