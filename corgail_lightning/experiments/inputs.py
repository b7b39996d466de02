"""A digest of all that decides a run: its options, the files that they name, and the code."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.formats.minari import find_id
from corgail_lightning.demos.loading import bundled_demos, locate

LIBRARIES = ("torch", "pytorch-lightning", "gymnasium", "numpy")
_HERE = Path(__file__).parent
_CLASS_PATH = re.compile(r"class_path|callbacks|logger|plugins|strategy")


class Inputs:
    """Reads each file once, however many runs name it."""

    def __init__(self, presets: Mapping[str, Path]) -> None:
        self._presets = presets
        self._digests: dict[Path, str] = {}
        # This folder only plans and tabulates, so a new measure costs no training.
        own = [file for file in sorted(_HERE.parent.rglob("*.py")) if file.parent != _HERE]
        self._code = [*map(version, LIBRARIES), *map(self._contents, own)]

    def digest(self, options: Mapping[str, Any]) -> str:
        files = sorted(set(self._files(options, "", (), set())))
        named = [(file.name, self._contents(file)) for file in files]
        text = repr([_in_order(options), named, self._code])
        return hashlib.sha256(text.encode()).hexdigest()

    def _contents(self, file: Path) -> str:
        """A config counts by its values, so that its comments can change."""
        if file not in self._digests:
            digest = hashlib.sha256()
            if (config := _read_config(file)) is not None:
                digest.update(repr(_in_order(config)).encode())
            else:
                with file.open("rb") as stream:
                    while block := stream.read(2**20):
                        digest.update(block)
            self._digests[file] = digest.hexdigest()
        return self._digests[file]

    def _files(
        self, value: Any, option: str, beside: tuple[Path, ...], seen: set[Path]
    ) -> Iterator[Path]:
        """The files that `value` names. A config's own names may be relative to its folder."""
        if isinstance(value, Mapping):
            for key, item in value.items():
                yield from _source_files(str(key), "", seen)  # A wrapper's name is a key.
                yield from self._files(item, f"{option}.{key}", beside, seen)
        elif isinstance(value, list):
            for item in value:
                yield from self._files(item, option, beside, seen)
        elif isinstance(value, str) and value:
            if value[0] in "[{":  # The command line reads such text as a list or a group.
                with suppress(yaml.YAMLError):
                    yield from self._files(yaml.safe_load(value), option, beside, seen)
            yield from _source_files(value, option, seen)
            for file in self._named_by(value, option, beside):
                yield file
                if file not in seen:
                    seen.add(file)
                    included = _read_config(file)
                    yield from self._files(included, option, (file.parent.resolve(),), seen)

    def _named_by(self, text: str, option: str, beside: tuple[Path, ...]) -> Iterator[Path]:
        if option.endswith(".demos"):
            with suppress(UserError):  # Training says what is wrong with them.
                if path := locate(text) or bundled_demos().get(text) or find_id(text):
                    yield from _under(path)
        if option == ".config" and text in self._presets and not os.path.isfile(text):
            yield self._presets[text]
        for path in (folder / os.path.expanduser(text) for folder in (Path(), *beside)):
            if os.path.isfile(path):
                yield path.resolve()
            elif option.endswith(
                (".start_from", ".reward_from")
            ):  # Other folders may be where results go.
                yield from _under((path / runs.LAST).parent)


def _in_order(value: Any) -> Any:
    if isinstance(value, Mapping):
        return sorted(([repr(key), _in_order(item)] for key, item in value.items()), key=repr)
    return [_in_order(item) for item in value] if isinstance(value, list) else repr(value)


def _read_config(file: Path) -> Any:
    if file.suffix.lower() in (".yaml", ".yml"):
        with suppress(yaml.YAMLError):
            return yaml.safe_load(file.read_bytes())
    return None


def _under(path: Path, suffix: str = "") -> Iterator[Path]:
    """A file, or a folder's files. Those that a file manager leaves behind are no data."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path, followlinks=True):
        for name in names:
            file = Path(folder, name)
            if name.endswith(suffix) and name not in (".DS_Store", "Thumbs.db") and file.is_file():
                yield file


def _source_files(text: str, option: str, seen: set[Path]) -> Iterable[Path]:
    """The code behind `module:attribute`, or behind one of Lightning's dotted class paths."""
    dotted = _CLASS_PATH.fullmatch(option.rpartition(".")[2])
    named = re.match(r"(\w+)[\w.]*" + (r"\.\w+$" if dotted else ":"), text)
    return _package_files(named[1], seen, named=True) if named else ()


def _package_files(name: str, seen: set[Path], named: bool = False) -> Iterator[Path]:
    """A top-level module or package, and the user's own that it imports. Nothing is imported."""
    ours = name == __name__.partition(".")[0]
    if ours or name in sys.stdlib_module_names or name == "__main__":
        return
    if (spec := find_spec(name)) is None:
        return
    for root in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
        installed = not {"site-packages", "dist-packages"}.isdisjoint(root.parts)
        if root in seen or (installed and not named):
            continue
        seen.add(root)
        for file in _under(root, ".py"):
            yield file
            for imported in () if installed else _imports(file):
                yield from _package_files(imported.partition(".")[0], seen)


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Training reports it, if it needs this file.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module
