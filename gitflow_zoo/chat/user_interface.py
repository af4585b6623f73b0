"""The chat's interface to the user, and the parsing of the user's answers."""

import itertools
import string
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Protocol


class ChatInterface(Protocol):
    """Receives unescaped text, which the implementation must escape. Reads raise `EOFError` when the user exits."""

    def write_model_text(self, text: str) -> None:
        """Display a fragment of the model's output."""

    def write_notice(self, text: str) -> None:
        """Display a message from zoo itself."""

    def read_answer(self, options: Mapping[str, str]) -> str:
        """Display `options`, which are keyed by label, and return the next line of input."""

    def read_confirmation(self, headline: str, param_values: Mapping[str, str]) -> str:
        """Ask whether to start a run with `param_values`, and return the user's input."""


def normalize_user_input(user_input: str) -> str:
    """Normalize case, trailing punctuation, and the full-width characters that an input method produces."""
    return unicodedata.normalize("NFKC", user_input).strip().rstrip(".)!。").casefold()


def label_options_with_numbers(options: Sequence[str]) -> dict[str, str]:
    return {str(number): option for number, option in enumerate(options, 1)}


def label_options_with_letters(options: Sequence[str]) -> dict[str, str]:
    """Label `options` with letters, for a question where a number would be a valid answer itself."""
    labels = (letter * length for length in itertools.count(1) for letter in string.ascii_lowercase)
    return dict(zip(labels, options, strict=False))


def resolve_selected_option(user_input: str, options: Mapping[str, str]) -> str:
    """Return the option whose label is `user_input`. An option's own text, or any other input, is returned as is."""
    key = normalize_user_input(user_input)
    return user_input if key in map(normalize_user_input, options.values()) else options.get(key, user_input)
