"""Tests CODEOWNERS parsing against GitHub's documented rules, and against git where the two agree."""

import itertools
import subprocess

import pytest

from gitflow_zoo.spec.codeowners import CodeOwners


def find_owners(text, path):
    return CodeOwners(text.encode()).find_owners(path)


@pytest.mark.parametrize(
    ("pattern", "matching_paths", "other_paths"),
    [
        ("*", ["a", ".env", "a/.b/c"], []),
        ("*.js", ["a.js", "a/b.js"], ["a.JS", "a.json"]),
        ("/build/logs/", ["build/logs/a", "build/logs/a/b"], ["a/build/logs/a", "build/logs"]),
        ("docs/*", ["docs/a.md"], ["docs/a/b.md", "a/docs/a.md"]),
        ("/*", ["a"], ["a/b"]),
        ("apps/", ["apps/a", "a/apps/b/c"], ["apps", "myapps/a"]),
        ("**/logs", ["logs/a", "a/b/logs/c/d", "a/logs"], ["a/logs2/b"]),
        ("/apps/github", ["apps/github", "apps/github/a"], ["apps/github2", "Apps/github"]),
        (r"my\ notes/", ["my notes/a"], ["my/a"]),
        (r"app/\[id\]/", ["app/[id]/a"], ["app/i/a"]),
        ("a#b", ["a#b"], ["a"]),
        ("{a,b}+(c)|~é", ["{a,b}+(c)|~é"], ["a"]),
    ],
)
def test_pattern_matches_as_documented(pattern, matching_paths, other_paths):
    paths = [*matching_paths, *other_paths]
    assert [path for path in paths if find_owners(f"{pattern} @ann", path)] == matching_paths


def test_last_match_wins_and_line_without_owner_clears():
    text = "* @ann\n/apps/ @bob\n/apps/github\n"
    assert [find_owners(text, path) for path in ("a", "apps/a", "apps/github/a")] == [("ann",), ("bob",), ()]


def test_owners_are_users_teams_and_addresses_up_to_comment():
    text = "\ufeff*\t@Ann  @Acme/Docs Bob@Example.com @ann #ask @eve\r\n\r\n  # * @eve\r\n"
    assert find_owners(text, "a") == ("@acme/docs", "ann", "bob@example.com")


@pytest.mark.parametrize(
    "line",
    ["!a @eve", "[a] @eve", "[ @eve", r"\#a @eve", "* eve", "* @eve bob", "* @acme/..", "*** @eve", "/ @eve", "a\\"],
)
def test_invalid_line_is_skipped(line):
    assert {find_owners(f"* @ann\n{line}", path) for path in ("a", "!a", "[a]", "[", "#a")} == {("ann",)}


def test_bytes_that_are_not_utf8_match_themselves():
    assert CodeOwners(b"caf\xe9 @ann").find_owners(b"caf\xe9".decode(errors="surrogateescape")) == ("ann",)


def test_patterns_match_like_gitignore_except_for_final_star(project):
    names, segments = ["a", "b", ".a", "ab.c"], ["a", "*", "**", "?", "a*", "*.c"]
    paths = ["/".join(parts) for depth in (1, 2, 3) for parts in itertools.product(names, repeat=depth)]
    bodies = ["/".join(parts) for depth in (1, 2, 3) for parts in itertools.product(segments, repeat=depth)]
    patterns = [prefix + body + suffix for body in bodies for prefix in ("", "/") for suffix in ("", "/")]
    patterns = [pattern for pattern in patterns if not pattern.endswith("/*")]
    # Each pattern gets a directory of its own, so that one git process evaluates all of them.
    project.write_files({f"{index}/.gitignore": pattern for index, pattern in enumerate(patterns)})
    candidates = "\n".join(f"{index}/{path}" for index in range(len(patterns)) for path in paths)
    options = {"cwd": project.root, "env": project.build_environ(), "input": candidates, "text": True}
    ignored_paths = set(subprocess.check_output(["git", "check-ignore", "--no-index", "--stdin"], **options).split())
    for index, pattern in enumerate(patterns):
        code_owners = CodeOwners(f"{pattern} @ann".encode())
        expected_paths = [path for path in paths if f"{index}/{path}" in ignored_paths]
        assert list(filter(code_owners.find_owners, paths)) == expected_paths, pattern
