"""The configs that ship with the package."""

from pathlib import Path

from corgail_lightning.core.errors import UserError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/ inside the package; a checkout has it alongside.
PRESETS = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def presets() -> dict[str, Path]:
    paths = sorted(PRESETS.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str) -> Path:
    """A file, or a preset's name such as `coinrun` or `expert/pendulum`."""
    known = presets()
    if Path(name).is_file():
        return Path(name)
    if name in known:
        return known[name]
    raise UserError(
        f"The config {name!r} does not exist.{did_you_mean(Path(name).stem, known)} Give a file, "
        f"or one of the presets: {', '.join(known)}."
    )
