"""Parsing and matching of a CODEOWNERS file, by GitHub's rules."""

import re
from functools import cached_property

lazy from wcmatch import glob

from gitflow_zoo.spec.member_names import TEAM_PATTERN, normalize_member_name

CODEOWNERS_PATHS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
"""In order of precedence."""
MAX_CODEOWNERS_BYTES = 3_000_000

_OWNER_PATTERN = re.compile(rf"{TEAM_PATTERN}|@\w[\w-]*|[^@\s]+@[^@\s]+", re.ASCII)
_TOKEN_PATTERN = re.compile(r"(?:\\.|[^ \t\r])+")
# Negation, character ranges and an escaped `#` are gitignore syntax that CODEOWNERS does not have.
_PATH_PATTERN = re.compile(r"(?!!|\\#|/+$|.*\*\*\*)(?:\\.|[^\\\[\]])+")


class CodeOwners:
    """The valid lines of a CODEOWNERS file. As on GitHub, an invalid line is skipped."""

    def __init__(self, content: bytes) -> None:
        lines = content.decode("utf-8-sig", "surrogateescape").split("\n")
        self._rules = [rule for line in lines if (rule := _parse_line(line))]

    def list_owners(self) -> list[str]:
        return list(dict.fromkeys(owner for rule in self._rules for owner in rule.owners))

    def find_owners(self, path: str) -> tuple[str, ...]:
        """Return the sorted owners on the last line that matches the file `path`."""
        for rule in reversed(self._rules):
            if rule.required_text in path and rule.matcher.match(path):
                return rule.owners
        return ()


class _Rule:
    def __init__(self, pattern: str, owners: tuple[str, ...]) -> None:
        self.pattern, self.owners = pattern, owners
        self.required_text = max((text.strip("/") for text in re.split(r"\\.|[*?]", pattern)), key=len)
        """A substring of every matching path. Testing it first saves compiling most patterns of a large file."""

    @cached_property
    def matcher(self) -> glob.WcMatcher[str]:
        is_anchored = "/" in self.pattern.rstrip("/")
        path_glob = ("" if is_anchored else "**/") + self.pattern.strip("/")
        if self.pattern.endswith("/*"):
            globs = [path_glob]
        else:
            # A final `**` matches at least one component.
            path_glob += "/*" if path_glob.rpartition("/")[2] == "**" else ""
            globs = [f"{path_glob}/**/*", *([] if self.pattern.endswith("/") else [path_glob])]
        return glob.compile(globs, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX)


def _parse_line(line: str) -> _Rule | None:
    tokens = []
    for token in _TOKEN_PATTERN.findall(line):
        if token.startswith("#"):
            break
        tokens.append(token)
    if not (tokens and _PATH_PATTERN.fullmatch(tokens[0]) and all(map(_OWNER_PATTERN.fullmatch, tokens[1:]))):
        return None
    return _Rule(tokens[0], tuple(sorted(set(map(normalize_member_name, tokens[1:])))))
