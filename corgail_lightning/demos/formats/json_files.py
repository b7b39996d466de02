"""JSON, and JSON Lines with a step or an episode on each line."""

import json
import re
from pathlib import Path
from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.formats.opening import read_text
from corgail_lightning.demos.tree import NoDemonstrations, Table

# Lines that open no value: blank ones, titles and comments.
_BETWEEN = re.compile(r"(?:[\s,\x1a\x1e\0]+|(?:#|//|```)[^\r\n]*)*")
_TITLES = re.compile(r"(?:[ \t]*(?:[^\s{\[][^\r\n{\[]*)?[\r\n])*")


def read_json(path: Path) -> Any:
    """One value, or a list of all the values in the file."""
    text, decoder, values = read_text(path), json.JSONDecoder(), []
    position = _skip(_BETWEEN, text, _skip(_TITLES, text, 0))
    while position < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UserError(f"This is not valid JSON. {error}.") from error
        values.append(value)
        position = _skip(_BETWEEN, text, position)
    if not values:
        raise NoDemonstrations("It holds no JSON.")
    if isinstance(frame := values[0], dict) and {"columns", "data"} <= frame.keys():  # From pandas.
        columns = map(list, zip(*frame["data"], strict=True))
        return Table(zip(map(str, frame["columns"]), columns, strict=True))
    return values[0] if len(values) == 1 else values


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
