"""Files whose variable lines each hold a unique token, and the record of who wrote each token after seeing which.

A slot is one variable line, as a pair of path and index. Constant lines separate the slots, so git's three-way merge
conflicts exactly where both sides changed the same slot.
"""

import re
from collections import defaultdict
from typing import Literal

from msgspec import Struct

CODE_PATHS = ("code-a.txt", "code-b.txt")
SLOTS_PER_FILE = 4
WORKER_SLOTS = [(path, index) for path in CODE_PATHS for index in (0, 1)]
USER_SLOTS = [(path, 2) for path in CODE_PATHS]
BASE_SLOTS = [(path, 3) for path in CODE_PATHS]

TokenKind = Literal["base", "worker", "initial_edit", "edit", "resolution", "result_edit", "result_resolution"]
"""`edit` and `resolution` are written on a gate branch or the run's main branch, and `result_*` on its result.

`initial_edit` is written on the run's main branch before any review. It is an input of the run, and needs no approval.
"""
GATED_KINDS = ("worker", "edit", "resolution")

_TOKEN_PATTERN = re.compile(r"\b[a-z_]+_token_\d+\b")


class Token(Struct, eq=False):
    name: str
    kind: TokenKind
    slot: tuple[str, int]
    replaced_tokens: set[Token]
    """The tokens that a worker or user saw in `slot` and replaced with this one."""

    def __repr__(self):
        return f"{self.name} in {self.slot[0]}"

    def find_ancestors(self):
        """Return this token and those that it replaced, transitively."""
        ancestors, stack = set(), [self]
        while stack:
            if (token := stack.pop()) not in ancestors:
                ancestors.add(token)
                stack += token.replaced_tokens
        return ancestors

    def has_ancestor(self, token):
        return token in self.find_ancestors()

    def is_concurrent_with(self, token):
        return self.slot == token.slot and not self.has_ancestor(token) and not token.has_ancestor(self)


class LineHistory:
    def __init__(self):
        self.tokens_by_name = {}
        slots = [(path, index) for path in CODE_PATHS for index in range(SLOTS_PER_FILE)]
        self.initial_files = render_files(self.create_token("base", slot) for slot in slots)

    def create_token(self, kind, slot, replaced_tokens=()):
        name = f"{kind}_token_{len(self.tokens_by_name)}"
        self.tokens_by_name[name] = Token(name, kind, slot, set(replaced_tokens))
        return self.tokens_by_name[name]

    def list_tokens(self, *kinds):
        return [token for token in self.tokens_by_name.values() if token.kind in kinds]

    def find_tokens(self, *texts):
        """Return the distinct tokens in `texts`, in order."""
        names = dict.fromkeys(_TOKEN_PATTERN.findall("\n".join(texts)))
        return [self.tokens_by_name[name] for name in names if name in self.tokens_by_name]

    def group_tokens_by_slot(self, *texts):
        """Return the tokens of each slot. In text with conflict markers, a conflicted slot has several."""
        tokens_by_slot = defaultdict(list)
        for token in self.find_tokens(*texts):
            tokens_by_slot[token.slot].append(token)
        return tokens_by_slot

    def parse_files(self, files):
        """Return the token of each slot in `files`, which have no conflict markers."""
        return {token.slot: token for token in self.find_tokens(*files.values())}

    def rewrite_slots(self, files, slots, kind):
        """Write a new token to each of `slots`, and return the changed files and the new tokens."""
        tokens_by_slot = self.parse_files(files)
        new_tokens = [self.create_token(kind, slot, filter(None, [tokens_by_slot.get(slot)])) for slot in slots]
        new_files = render_files([*tokens_by_slot.values(), *new_tokens])
        return {path: new_files[path] for path, _ in slots}, new_tokens


def render_files(tokens):
    """Return the content of each file that `tokens` belong to. The last token of a slot takes precedence."""
    files = defaultdict(str)
    for (path, index), token in sorted({token.slot: token for token in tokens}.items()):
        files[path] += "".join(f"context {index}.{offset}\n" for offset in range(3)) + f"{token.name}\n"
    return dict(files)
