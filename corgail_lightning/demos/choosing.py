"""Choosing episodes with plain data, as a command line or a YAML file must."""

import operator
import re
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"(return|length)(<=|>=|<|>)([-+]?\d+\.?\d*(?:e[-+]?\d+)?)")
_RANGE = re.compile(r"(\d+)-(\d+)")
_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?")


def parse_index(text: str) -> int | slice | None:
    """What Python would make of `text` between brackets, if it is a number or a slice."""
    if match := _SLICE.fullmatch(text):
        return slice(*(part and int(part) for part in match.groups()))
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def choose_episodes(choice: Any, lengths: np.ndarray, returns: np.ndarray | None) -> np.ndarray:
    """Numbers and ranges add episodes, "!" takes some away, and conditions must all hold."""
    if isinstance(choice, slice) or np.asarray(choice).dtype == bool:
        return np.arange(len(lengths))[choice]
    terms = ",".join(map(str, np.ravel(choice).tolist())).lower().replace(" ", "")
    named, kept = [], np.ones(len(lengths), dtype=bool)
    for term in terms.strip("[]").split(","):
        if match := _CONDITION.fullmatch(term):
            values = returns if match[1] == "return" else lengths
            if values is None:
                raise UserError("Episodes cannot be chosen by return: these have no rewards.")
            kept &= _COMPARISONS[match[2]](values, float(match[3]))
        elif term.startswith("!"):
            kept[_numbers(term[1:], len(lengths))] = False
        else:
            named.append(_numbers(term, len(lengths)))
    chosen = np.concatenate(named) if named else np.arange(len(lengths))
    if not kept[chosen].any():
        raise UserError(f"{choice!r} chooses none of the {len(lengths)} episodes.")
    return chosen[kept[chosen]]


def _numbers(term: str, count: int) -> np.ndarray:
    ends = _RANGE.fullmatch(term)
    index = slice(int(ends[1]), int(ends[2]) + 1) if ends else parse_index(term)
    if index is None:
        raise UserError(
            f"{term!r} does not choose episodes. Use numbers, ranges and conditions, as in "
            "'0,3,10-19', '!4' or 'return>=100,length<500'."
        )
    last = int(ends[2]) if ends else index
    if isinstance(last, int) and not -count <= last < count:
        raise UserError(f"There is no episode {last}: they are numbered from 0 to {count - 1}.")
    return np.arange(count)[index].reshape(-1)
