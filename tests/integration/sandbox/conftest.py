"""Fixtures that run zoo as a process under each kind of user and kernel, and return what a stage printed."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.project import ProjectDriver
from tests.support.sandboxes import PYTHON_WITH_ZOO

NOBODY_ID = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY_ID}", f"--regid={NOBODY_ID}", "--clear-groups")
WITHOUT_NAMESPACES = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
COMMAND_PREFIXES = {
    "own-user": (),
    "nobody": AS_NOBODY,
    "own-user-without-namespaces": WITHOUT_NAMESPACES,
    "nobody-without-namespaces": (*AS_NOBODY, *WITHOUT_NAMESPACES),
}


class SandboxProject(ProjectDriver):
    def run_cli(self, *args, **options):
        is_nobody = self.python_command[:1] == AS_NOBODY[:1]
        if is_nobody:
            subprocess.run(["chown", "-R", f"{NOBODY_ID}:{NOBODY_ID}", self.home], check=True)
        return super().run_cli(*args, **options)

    def run_git(self, *args, **options):
        return super().run_git("-c", f"safe.directory={self.root}", *args, **options)

    def run_probe(self, script, level, *, stages=None, **stage_keys):
        """Run `script` at `level`, whatever its exit status, and return its output. It is not masked."""
        run_id = f"r{len(self.run_git('for-each-ref').splitlines())}"
        # The output is reversed so that masking and the check for secrets cannot hide a leak.
        command = f"{{ set +e; {script}\n}} 2>&1 | rev >probe.txt || true"
        stage = {"run": command, "outputs": ["probe"], "sandbox": level} | stage_keys
        spec = {"artifacts": {"probe": "probe.txt"}, "stages": (stages or {}) | {"probe": stage}}
        self.write_files({"specs/flow.yml": json.dumps(spec)})
        self.run_cli("run", "flow", "--id", run_id)
        return "\n".join(line[::-1] for line in self.run_cli("show", run_id, "probe").stdout.splitlines())


def create_sandbox_project(request):
    prefix = COMMAND_PREFIXES[request.param]
    can_switch_user = os.geteuid() == 0 and not subprocess.call(
        [*AS_NOBODY, *PYTHON_WITH_ZOO, "-c", "import gitflow_zoo.api"]
    )
    if prefix[:1] == AS_NOBODY[:1] and not can_switch_user:
        pytest.skip("it needs root, and an installation that other users can read")
    # Only its owner can enter pytest's own temporary directory.
    with tempfile.TemporaryDirectory(prefix="zoo-test-") as directory:
        project = SandboxProject(Path(directory).resolve())
        project.python_command = (*prefix, *PYTHON_WITH_ZOO)
        yield project


def list_fixture_params(first_name, *other_names):
    return [first_name, *(pytest.param(name, marks=pytest.mark.slow) for name in other_names)]


@pytest.fixture(params=list_fixture_params("own-user", "nobody"))
def user_project(request):
    yield from create_sandbox_project(request)


@pytest.fixture(params=list_fixture_params(*COMMAND_PREFIXES))
def any_kernel_project(request):
    yield from create_sandbox_project(request)


@pytest.fixture(params=["own-user-without-namespaces"])
def restricted_project(request):
    yield from create_sandbox_project(request)
