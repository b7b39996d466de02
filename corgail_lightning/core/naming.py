"""Users' own classes and functions, by their `module:attribute` names."""

import pkgutil
from typing import Any

from corgail_lightning.core.errors import UserError


def name_of(part: Any) -> str:
    """What a config or a checkpoint calls `part`. A name stays as it is."""
    if isinstance(part, str):
        return part
    owner = part if hasattr(part, "__qualname__") else type(part)
    return f"{owner.__module__}:{owner.__qualname__}"


def with_names(options: Any) -> Any:
    """Options as plain data, with any class or function among them by its name."""
    if isinstance(options, dict):
        return {key: with_names(value) for key, value in options.items()}
    return name_of(options) if callable(options) else options


def import_named(part: Any, option: str) -> Any:
    """The object behind a name. Any other `part` stays as it is."""
    if not isinstance(part, str):
        return part
    if ":" not in part:  # `storage.trust` knows code by its colon.
        raise UserError(f"{option} is {part!r}; name your own code as module:attribute.")
    try:
        return pkgutil.resolve_name(part)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{option} is {part!r}, which cannot be imported: {error}") from error
