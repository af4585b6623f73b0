"""Evaluation of `.gitignore` files for the paths that a task has added."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from gitflow_zoo.core.values import TreeEntry, iter_parent_directories
from gitflow_zoo.git.private_repository import PrivateRepository, encode_records, open_temporary_repository
from gitflow_zoo.git.repository import GitError
from gitflow_zoo.git.trees import is_directory_entry, is_file_entry
from gitflow_zoo.spec.artifact_content import MAX_ARTIFACT_FILE_BYTES
from gitflow_zoo.spec.parsing.decoding import MAX_NESTING_DEPTH
from gitflow_zoo.workspace.base import Workspace
from gitflow_zoo.workspace.filesystem import read_regular_file

IGNORE_FILE_NAME = ".gitignore"
_PROBE_NAME = "\x01"
"""A file name that only a wildcard for all names matches."""
_Version = Literal["base", "result"]


class _Match(NamedTuple):
    rule_file: str
    pattern: str


class IgnoreRules(contextlib.ExitStack):
    """The `.gitignore` files of the base and of a task's resulting tree. A path is ignored if either version does so.

    They are copied to a temporary repository, so git reads nothing else that the stage wrote. Its single
    `git check-ignore` starts with the first path to which a `.gitignore` applies.
    """

    def __init__(self, workspace: Workspace, base_tree: TreeEntry, is_in_output: Callable[[str], bool]) -> None:
        super().__init__()
        self._workspace, self._base_tree, self._is_in_output = workspace, base_tree, is_in_output
        self._rules: dict[tuple[_Version, str], bytes] = {}
        self._rule_chains: dict[tuple[_Version, str], dict[str, bytes]] = {}
        self._written_paths: set[str] = set()
        self._versions_by_output: dict[str, tuple[_Version, ...]] = {"./": ("base", "result")}

    def is_ignored(self, path: str, is_directory: bool, output_path: str) -> bool:
        """Return True if the directory output `output_path` must omit `path`. A tracked path is never ignored."""
        if path.count("/") >= MAX_NESTING_DEPTH:
            return False
        for tree in self._workspace.tree, self._base_tree:
            if (entry := self._workspace.trees.get_entry(tree, path)) and is_directory_entry(entry) == is_directory:
                return False
        versions = self._select_versions(output_path)
        if self._get_rule_chain("base", path) == self._get_rule_chain("result", path):
            versions = versions[:1]
        return any(self._find_match(version, path, is_directory) for version in versions)

    def _select_versions(self, output_path: str) -> tuple[_Version, ...]:
        """Return the versions that apply in `output_path`. A task cannot disable the base's by ignoring its output."""
        if output_path not in self._versions_by_output:
            if self._is_output_ignored("base", output_path):
                self._versions_by_output[output_path] = ()
            elif self._is_output_ignored("result", output_path):
                self._versions_by_output[output_path] = ("base",)
            else:
                self._versions_by_output[output_path] = ("base", "result")
        return self._versions_by_output[output_path]

    def _is_output_ignored(self, version: _Version, output_path: str) -> bool:
        """Return True if the directory is ignored, or its content is: by `DIRECTORY/*`, or by `*` in its own file."""
        if self._find_match(version, output_path[:-1], is_directory=True):
            return True
        match = self._find_match(version, output_path + _PROBE_NAME, is_directory=False)
        own_rule_file = f"{version}/{output_path}{IGNORE_FILE_NAME}"
        return match is not None and (match.pattern.endswith(("/*", "/**")) or match.rule_file == own_rule_file)

    def _get_rule_chain(self, version: _Version, path: str) -> dict[str, bytes]:
        """Return the content of each non-empty `.gitignore` that applies to `path`."""
        if (key := (version, os.path.dirname(path))) not in self._rule_chains:
            rule_files = (parent.removeprefix("./") + IGNORE_FILE_NAME for parent in iter_parent_directories(path))
            self._rule_chains[key] = {name: rules for name in rule_files if (rules := self._read_rules(version, name))}
        return self._rule_chains[key]

    def _read_rules(self, version: _Version, path: str) -> bytes:
        if (version, path) not in self._rules:
            trees = self._workspace.trees
            if version == "result" and self._is_in_output(path):
                rules = read_regular_file(self._workspace.root, path, MAX_ARTIFACT_FILE_BYTES)
            else:
                entry = (
                    self._workspace.get_entry(path) if version == "result" else trees.get_entry(self._base_tree, path)
                )
                rules = trees.read_content(entry) if is_file_entry(entry) else b""
            self._rules[version, path] = rules
        return self._rules[version, path]

    def _find_match(self, version: _Version, path: str, is_directory: bool) -> _Match | None:
        """Return the rule of `version` that ignores `path`, or None."""
        if not (rule_chain := self._get_rule_chain(version, path)):
            return None
        for rule_file, rules in rule_chain.items():
            if (name := f"{version}/{rule_file}") not in self._written_paths:
                self._written_paths.add(name)
                (self._repository.work_tree / name).parent.mkdir(parents=True, exist_ok=True)
                (self._repository.work_tree / name).write_bytes(rules)
        if is_directory:
            # Git takes a path's type from the file system. A stage can give a directory the name of a rule file.
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                os.makedirs(self._repository.work_tree / version / path)
        assert self._process.stdin
        self._process.stdin.write(encode_records([f"{version}/{path}"]))
        self._process.stdin.flush()
        rule_file, _, pattern, _ = (next(self._output_fields) for _ in range(4))
        return _Match(rule_file, pattern) if pattern and not pattern.startswith("!") else None

    @cached_property
    def _repository(self) -> PrivateRepository:
        workspace = self._workspace
        return self.enter_context(
            open_temporary_repository(workspace.trees.objects.repo, workspace.container_directory)
        )

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        options = ("--no-index", "--stdin", "-z", "--verbose", "--non-matching")
        return self.enter_context(self._repository.spawn_git("check-ignore", *options))

    @cached_property
    def _output_fields(self) -> Iterator[str]:
        return _iter_output_fields(self._process)


def _iter_output_fields(process: subprocess.Popen[bytes]) -> Iterator[str]:
    """Yield the NUL-terminated fields that `process` prints. Raise `GitError` when it exits."""
    assert process.stdout
    remainder = b""
    while chunk := os.read(process.stdout.fileno(), 65_536):
        *fields, remainder = (remainder + chunk).split(b"\0")
        yield from map(os.fsdecode, fields)
    raise GitError(f"git check-ignore failed: {process.communicate()[1].decode(errors='replace').strip()}")
