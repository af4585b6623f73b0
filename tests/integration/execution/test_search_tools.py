"""`list_files`, `search_files` and the text output of `read_file`."""

import asyncio
import os
import subprocess

import psutil
import pytest

from gitflow_zoo.agents.tools import file_search
from tests.support.tool_driver import ToolDriver

SOURCE_FILES = dict.fromkeys(["a.py", "b.ts", "src/c.py", "src/deep/.d.js", "src/é [1].py"], "x\n")
BACKTRACKING_PATTERN = r"(a|a)*\1b[^x]$"


@pytest.mark.parametrize(
    ("pattern", "expected_numbers"),
    [
        (r"\d{3}", [1]),
        (r"(?<=id=)\w+?\b", [1]),
        (r"^[[:space:]]+\p{Lu}", [2]),
        (r"(?i)ÉTÉ$", [2]),
        (r"--flag", [3]),
        (r"^--|3$", [1, 3]),
        (r"\A--", [3]),
        (r"3\s*+$", [1]),
        (r"3\s+É", []),
        (r"\Aid|(?<!\s)--", [1, 3]),
    ],
)
def test_search_accepts_perl_syntax(job_factory, pattern, expected_numbers):
    lines = ["id=123", "  Été", "--flag"]
    result = ToolDriver(job_factory, {"a": "\r\n".join(lines)}).get_text("search_files", pattern=pattern)
    expected_rows = [f"a:{number}:{lines[number - 1]}" for number in expected_numbers]
    assert result == ("\n".join(expected_rows) or "No line matches.")


def test_search_merges_overlapping_context(job_factory):
    driver = ToolDriver(job_factory, {"a": "1\nx\n3\nx\n5\n6\n7\nx\n", "b": "x\n"})
    assert driver.get_text("search_files", pattern="x", context=1).split() == [
        *("a-1-1", "a:2:x", "a-3-3", "a:4:x", "a-5-5", "--", "a-7-7", "a:8:x", "--", "b:1:x")
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_paths"),
    [
        ({"glob": "*.py"}, ["a.py", "src/c.py", "src/é [1].py"]),
        ({"glob": "*.{ts,js}"}, ["b.ts", "src/deep/.d.js"]),
        ({"glob": "!*.py"}, ["b.ts", "src/deep/.d.js"]),
        ({"glob": "src/**/*.js"}, ["src/deep/.d.js"]),
        ({"path": "src", "glob": "deep/*"}, ["src/deep/.d.js"]),
    ],
)
def test_glob_selects_files(job_factory, arguments, expected_paths):
    driver = ToolDriver(job_factory, SOURCE_FILES)
    assert driver.get_text("list_files", **arguments).split("\n") == expected_paths
    assert driver.get_text("search_files", pattern="x", **arguments) == "\n".join(f"{p}:1:x" for p in expected_paths)


def test_gitignore_hides_files_unless_call_or_task_names_them(job_factory):
    files = dict.fromkeys(["a.log", "keep.log", "build/b", "out/c", "src/d.log", "src/e", "src/f", "in.log"], "x\n")
    files |= {".gitignore": "*.log\n!keep.log\nbuild/\nout/\n", "src/.gitignore": "/e\n"}
    driver = ToolDriver(job_factory, files, inputs={"log": "in.log"}, outputs={"out": "out/"})
    assert driver.get_text("list_files", glob="!.gitignore").split() == ["in.log", "keep.log", "out/c", "src/f"]
    assert driver.get_text("search_files", pattern="x", path="src") == "src/f:1:x"
    assert driver.get_text("search_files", pattern="x", path="build") == "build/b:1:x"
    assert driver.get_text("search_files", pattern="x", path="a.log") == "a.log:1:x"
    assert driver.get_text("list_files", include_ignored=True).split() == sorted(files)


def test_search_enters_nested_repositories_and_ignores_git_configuration(job_factory, tmp_path):
    driver = ToolDriver(job_factory, {"a": "x\n", "sub/b": "x\n", "sub/c": "x\n", "sub/.gitignore": "c\n"})
    for directory in driver.job.workspace, driver.job.workspace / "sub":
        subprocess.run(["git", "init", "-q", directory], check=True)
        (directory / ".git/info/exclude").write_text("*\n")
        subprocess.run(["git", "-C", directory, "config", "core.fsmonitor", f"touch {tmp_path}/ran"], check=True)
    assert driver.get_text("search_files", pattern="x") == "a:1:x\nsub/b:1:x"
    assert driver.get_text("list_files", path="sub") == "sub/.gitignore\nsub/b"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("include_ignored", [False, True])
def test_search_skips_symlinks_and_pipes(job_factory, tmp_path, include_ignored):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/a").write_text("a\n")
    driver = ToolDriver(job_factory, {"a": "a\n"}, inputs={"file": "link", "directory": "up/", "nested": "up/a"})
    for name, target in ("link", "private/a"), (".gitignore", "private/a"), ("up", "private"):
        (driver.job.workspace / name).symlink_to(tmp_path / target)
    os.mkfifo(driver.job.workspace / "pipe")
    assert driver.get_text("search_files", pattern="a", include_ignored=include_ignored) == "a:1:a"


def test_search_decodes_files_and_skips_binary_ones(job_factory):
    files = {name: "姓名,城市\n张三,北京\n李四,上海\n".encode(name) for name in ("gbk", "utf-16", "utf-8-sig")}
    driver = ToolDriver(job_factory, files | {"binary": b"\0\1\2\xff" + "北京".encode()})
    assert driver.get_text("search_files", pattern="北京$").split() == [f"{name}:2:张三,北京" for name in files]
    assert driver.get_text("search_files", pattern="^姓").count(":1:") == 3


def test_long_results_are_truncated_with_notice(job_factory):
    files = {f"many/{number}": "x\n" for number in range(501)} | {"wide": "a" * 9000 + "needle" + "b" * 9000}
    driver = ToolDriver(job_factory, files)
    assert driver.get_text("list_files").split("\n")[:2] == ["many/ (501 files)", "wide"]
    *rows, notice = driver.get_text("search_files", pattern="x").split("\n")
    assert (len(rows), notice) == (200, "[There are more. Narrow the search.]")
    assert driver.get_text("search_files", pattern="needle") == f"wide:1:…{'a' * 250}needle{'b' * 244}…"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"pattern": "f("}, "not a valid regular expression: missing )"),
        ({"pattern": "x", "path": "missing"}, "missing does not exist"),
        ({"pattern": "x", "glob": "{1..9999}"}, "limit"),
    ],
)
def test_invalid_search_gives_cause(job_factory, arguments, expected_message):
    assert expected_message in ToolDriver(job_factory, {"a": "x"}).get_error("search_files", **arguments)


def test_backtracking_pattern_times_out(job_factory, monkeypatch):
    monkeypatch.setattr(file_search, "SEARCH_TIMEOUT_SECONDS", 0.5)
    driver = ToolDriver(job_factory, {"a": "a" * 60 + "bx"})
    assert "timed out after 0.5 s" in driver.get_error("search_files", pattern=BACKTRACKING_PATTERN)


def test_cancellation_kills_search(job_factory):
    driver = ToolDriver(job_factory, {"a": "a" * 60 + "bx"})
    children = set(psutil.Process().children())
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(driver.tools["search_files"].handler({"pattern": BACKTRACKING_PATTERN}), 0.5))
    assert set(psutil.Process().children()) <= children


def test_excerpts_reveal_no_part_of_secret(job_factory):
    secret = "tok_live_abcdef0123"
    files = {"a": ("x" * 490 + secret).encode("utf-16")}
    driver = ToolDriver(job_factory, files, secrets=(secret,))
    assert driver.get_text("search_files", pattern="^x").endswith("x***")
    assert driver.get_text("read_file", path="a", column=492).startswith("1\t**\n")


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [(b"", "[The file is empty.]"), (b"a\x0cb\rc\n\nd", "1\ta\x0cb\rc\n2\t\n3\td"), (b"a\rb\r", "1\ta\n2\tb")],
)
def test_read_file_numbers_lines(job_factory, content, expected_text):
    assert ToolDriver(job_factory, {"a": content}).get_text("read_file", path="a") == expected_text
