"""The error for mistakes that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Names a cause and its fix. The command line prints it without a traceback."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
