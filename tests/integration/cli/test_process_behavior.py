"""Tests the CLI's process-level behavior: imports at startup, signals, pipes, terminals and the program's name."""

import errno
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gitflow_zoo.cli import console
from tests.support.project import wait_until

ZOO_EXECUTABLE = Path(sys.executable).with_name("zoo")
SLOW_IMPORT_MODULES = {
    "anthropic",
    "github",
    "git",
    "yaml",
    "logging",
    "jinja2",
    "jsonschema_rs",
    "genai_prices",
    "psutil",
}
ESCAPE_SEQUENCE_SPEC = {
    "artifacts": {"out": "out.txt"},
    "stages": {"a": {"outputs": ["out"], "run": r"printf 'a\033[2Jb' > out.txt"}},
}


def run_in_terminal(project, *arguments, input_text="", **environ):
    master_fd, slave_fd = pty.openpty()
    streams = {"stdin": slave_fd, "stdout": slave_fd, "stderr": slave_fd}
    process_environ = project.build_environ() | environ
    with subprocess.Popen([ZOO_EXECUTABLE, *arguments], cwd=project.root, env=process_environ, **streams):
        os.close(slave_fd)
        os.write(master_fd, input_text.encode())
        output = b""
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    return output.decode()


@pytest.mark.parametrize(
    ("command_line", "extra_forbidden_modules"), [("--help", {"msgspec"}), ("status r1", set()), ("log r1", set())]
)
def test_read_only_commands_do_not_import_slow_modules(project, command_line, extra_forbidden_modules):
    project.run_spec(ESCAPE_SEQUENCE_SPEC)
    project.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    import_log = project.run_cli(*command_line.split()).stderr
    imported_modules = {row.rpartition("|")[2].strip() for row in import_log.splitlines()}
    assert "gitflow_zoo.cli" in imported_modules
    assert not imported_modules & (SLOW_IMPORT_MODULES | extra_forbidden_modules)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_prints_resume_command(project, signal_number):
    project.write_spec({"stages": {"a": {"run": 'echo began >> "$HOME/trace"; sleep 60', "idempotent": True}}})
    process = project.spawn_cli("run", "flow", "--id", "r1")
    wait_until(lambda: project.trace)
    process.send_signal(signal_number)
    output = process.communicate()[0]
    assert process.returncode == 130
    assert output.endswith("-m gitflow_zoo sync r1\n")
    assert "Traceback" not in output


def test_closed_pipe_exits_silently_and_run_completes(project):
    project.write_spec(ESCAPE_SEQUENCE_SPEC)
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    options = {"cwd": project.root, "env": project.build_environ(), "stdout": write_fd}
    assert subprocess.run([ZOO_EXECUTABLE, "run", "flow", "--id", "r1"], stderr=write_fd, **options).returncode == 141
    assert project.get_status_report()["status"] == "completed"
    assert subprocess.run([ZOO_EXECUTABLE, "log", "r1"], stderr=subprocess.PIPE, **options).stderr == b""
    os.close(write_fd)


def test_full_disk_error_is_reported_as_one_message(cli_runner, monkeypatch):
    def raise_disk_full(lines):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(console, "print_stdout_lines", raise_disk_full)
    assert cli_runner("graph", "flow", expected_exit_code=2).stderr.startswith(
        "error: No space left on device. Free disk space"
    )


def test_terminal_prompts_for_missing_param_until_valid(project):
    params = {"size": {"type": "integer", "max": 9, "description": "How many"}}
    project.write_spec({"params": params, **ESCAPE_SEQUENCE_SPEC})
    output = run_in_terminal(project, "run", "flow", "--id", "r1", input_text="many\n12\n7\n")
    assert output.count("size (up to 9): ") == 3
    assert "How many" in output
    assert "\x1b[32mcompleted" in output
    assert project.read_state().plan.params == {"size": 7}


def test_pipe_receives_exact_bytes_and_terminal_no_control_codes(project):
    project.run_spec(ESCAPE_SEQUENCE_SPEC)
    assert project.run_cli("show", "r1", "out").stdout == "a\x1b[2Jb"
    assert run_in_terminal(project, "show", "r1", "out") == "a<U+001B>[2Jb\r\n"
    assert "\x1b" not in run_in_terminal(project, "diff", "r1", NO_COLOR="1")


def test_reject_reads_note_from_stdin(cli_runner, project):
    cli_runner("run", "flow", "--id", "r1")
    project.run_cli("reject", "r1", "-m", "-", input="é" * 200_000)
    assert project.read_state().tasks["draft"].notes[0].text == "é" * 200_000


def test_program_invocation_uses_bare_name_only_if_path_resolves_to_it(tmp_path, monkeypatch):
    for directory_name in ("my env", "other"):
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / "zoo").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "my env" / "zoo")])
    monkeypatch.delenv("UV_RUN_RECURSION_DEPTH", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'other'}:{tmp_path / 'my env'}")
    assert console.get_program_invocation() == "'my env/zoo'"
    monkeypatch.setenv("PATH", str(tmp_path / "my env"))
    assert console.get_program_invocation() == "zoo"
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    assert console.get_program_invocation() == "'my env/zoo'"


def test_program_invocation_uses_bare_python_only_if_path_resolves_to_same_interpreter(tmp_path, monkeypatch):
    (tmp_path / "venv").mkdir()
    (tmp_path / "python").touch(0o755)
    (tmp_path / "venv" / "python").symlink_to(tmp_path / "python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["__main__.py"])
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv" / "python"))
    monkeypatch.delenv("UV_RUN_RECURSION_DEPTH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert console.get_program_invocation() == "venv/python -m gitflow_zoo"
    monkeypatch.setenv("PATH", str(tmp_path / "venv"))
    assert console.get_program_invocation() == "python -m gitflow_zoo"


def test_doctor_fixes_use_program_invocation(cli_runner, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["./zoo"])
    output = cli_runner("doctor").stdout
    assert "`./zoo init`" in output and "`zoo " not in output


def test_windows_error_recommends_wsl(cli_runner, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL" in cli_runner("list", expected_exit_code=2).stderr


@pytest.mark.parametrize("command_line", ["diff r1 a", "show r1 out"])
def test_terminal_shows_text_that_control_characters_would_hide(project, command_line):
    script = r"printf 'a\033]; hidden \007b\342\200\256c\342\200\213d\r\n' > out.txt"
    project.run_spec(ESCAPE_SEQUENCE_SPEC | {"stages": {"a": {"outputs": ["out"], "run": script}}})
    assert "a<U+001B>]; hidden <U+0007>b<U+202E>c<U+200B>d" in run_in_terminal(project, *command_line.split())
