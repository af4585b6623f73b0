"""Validation and matching of the glob patterns that `files(…)` takes."""

from collections.abc import Iterator, Sequence

lazy from wcmatch import glob

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.templates.resource_limiter import describe_value_type

MAX_PATTERN_CHARS = 1000


def describe_invalid_pattern(pattern: object) -> str | None:
    """Return why `pattern` is not a valid argument of `files`, or None if it is valid."""
    if not isinstance(pattern, str):
        return f"a pattern of `files` must be text, but one is {describe_value_type(pattern)}; correct it"
    path = pattern.removeprefix("!")
    if not path or path.startswith("/") or ".." in path.split("/"):
        return f"the pattern {quote_value(pattern)} is no path in the repository; start at its root, as in docs/*.md"
    if path.endswith("/"):
        return f"the pattern {quote_value(pattern)} names a directory; add ** to match its files"
    if len(pattern) > MAX_PATTERN_CHARS:
        return f"a pattern of `files` has more than {MAX_PATTERN_CHARS:,} characters; pass several shorter ones"
    return None


class FilePatterns:
    """Matches paths against valid `patterns`. One that starts with `!` excludes paths, wherever it is in the list."""

    def __init__(self, patterns: Sequence[str]) -> None:
        included = [pattern.removeprefix("./") for pattern in patterns if not pattern.startswith("!")]
        excluded = [pattern[1:].removeprefix("./") for pattern in patterns if pattern.startswith("!")]
        if excluded and not included:
            raise TaskError("each pattern of `files` starts with !, so none includes a file; add one such as **")
        self.file_matcher = _compile_patterns(included, excluded)
        self.directory_matcher = _compile_patterns(
            list(dict.fromkeys(prefix for pattern in included for prefix in _iter_directory_patterns(pattern))),
            [pattern.removesuffix("/**") for pattern in excluded if pattern.endswith("/**")],
        )
        """Matches each directory that can have a matching file at some depth."""


def _compile_patterns(included: list[str], excluded: list[str]) -> glob.WcMatcher[str]:
    flags = glob.BRACE | glob.DOTGLOB | glob.GLOBSTAR | glob.FORCEUNIX
    try:
        return glob.compile(included, flags=flags, exclude=excluded)
    except Exception as error:  # wcmatch does not export the type of its error for too many patterns.
        raise TaskError(f"the patterns of `files` are too complex ({error}); use fewer alternatives") from None


def _iter_directory_patterns(pattern: str) -> Iterator[str]:
    """Yield a pattern for the directories at each depth of `pattern`."""
    parts = pattern.split("/")
    for index, part in enumerate(parts):
        # Braces that contain a slash have alternatives of different depths.
        if "**" in part or part.count("{") != part.count("}"):
            yield "/".join([*parts[:index], "**"])
            return
        if index < len(parts) - 1:
            yield "/".join(parts[: index + 1])
