"""Code that a stored run names is imported only if this user named it, or says so now.

A run stores a signature for each name, made with a key that never leaves the user's account.
"""

import hmac
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from filelock import FileLock
from platformdirs import user_state_path

from corgail_lightning.core.errors import UserError

_KEY_FILE = "signing-key"
# Paths and slices have colons too.
_DATA_OPTIONS = ("demos", "demo_columns", "demo_episodes", "start_from", "reward_from", "derived")
_HARMLESS = re.compile(
    r"envpool:[-/\w]+|timm:\w[\w.]*|(corgail|pytorch)_lightning\.(callbacks\.|loggers\.)?[A-Z]\w+"
)


def _names(value: Any, marks: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _names(key, marks) if key != "class_path" else ()
            yield from _names(item, ("",) if "class_path" in str(key) else marks)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _names(item, marks)
    elif isinstance(value, str) and any(mark in value for mark in marks):
        yield from [] if _HARMLESS.fullmatch(value) else [value]


def code_in(options: Mapping[str, Any]) -> list[str]:
    """The names in a module's options that would be imported."""
    return [
        name
        for option, value in options.items()
        for name in _names(value, ("class_path",) if option in _DATA_OPTIONS else (":",))
    ]


def code_in_trainer(options: Any) -> list[str]:
    """Lightning's command line takes any dotted string for a class."""
    return list(_names(options, (".", ":")))


def _key() -> bytes:
    """Without a home to keep it in, a key is used once, and so vouches for nothing."""
    path, fresh = user_state_path("corgail") / _KEY_FILE, secrets.token_bytes(32)
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # Several first runs may start at once.
            if not (path.exists() and path.stat().st_size):
                path.write_bytes(fresh)
            return path.read_bytes()
    return fresh


def sign(names: Iterable[str]) -> list[str]:
    return sorted({hmac.new(_key(), name.encode(), "sha256").hexdigest() for name in names})


def require_trust(names: Iterable[str], signatures: Any, holder: str) -> None:
    """Refuse the first of `names` that this user has not signed."""
    for name in names:
        if not isinstance(signatures, list) or sign([name])[0] not in signatures:
            raise UserError(
                f"{holder} names the code {name!r}, and was not made by this user on this machine. "
                "Nothing has been run. If you trust that code, add --trust (in Python, trust=True)."
            )
