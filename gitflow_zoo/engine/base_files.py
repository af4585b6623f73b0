"""The files of a run's base that `files(…)` lists."""

from collections.abc import Callable

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.errors import TaskError
from gitflow_zoo.git.trees import TreeStore, is_directory_entry, is_file_entry
from gitflow_zoo.spec.file_patterns import FilePatterns

type FileLister = Callable[[tuple[str, ...]], list[str]]
"""Returns the paths that match the given patterns. The list may be cached, so the caller must not change it."""


def list_matching_files(trees: TreeStore, tree: TreeEntry, patterns: tuple[str, ...]) -> list[str]:
    """Return the sorted paths of the regular files in `tree` that match `patterns`.

    Only the directories that can contain a match are read.
    """
    file_patterns = FilePatterns(patterns)
    paths, stack = [], [("", tree)]
    while stack:
        prefix, directory = stack.pop()
        for name, entry in trees.list_entries(directory).items():
            path = prefix + name
            if is_directory_entry(entry):
                if file_patterns.directory_matcher.match(path):
                    stack.append((f"{path}/", entry))
            elif is_file_entry(entry) and file_patterns.file_matcher.match(path):
                paths.append(path)
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise TaskError(f"the name of {path!a} is not UTF-8; rename it, or exclude it with !") from None
    return sorted(paths)
