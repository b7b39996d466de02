"""What the user chose, kept apart from what follows from the task."""

from collections.abc import Mapping
from typing import Any, get_type_hints

from corgail_lightning.core.options import check_number, chosen_in
from corgail_lightning.core.settings import Settings
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.storage.configs import Table, chosen_part
from corgail_lightning.storage.trust import code_in

GROUPS: dict[str, type] = {"network": NetworkSettings, **get_type_hints(Settings)}


class Choices:
    """Options in groups, with `total_steps` in the group "run".

    Args:
        given: Each of the module's groups, as a settings object or a dict.
        saved: The `derived` record of an earlier run's config.
    """

    def __init__(
        self, given: Mapping[str, Any], total_steps: Any, saved: Mapping[str, Any] | None
    ) -> None:
        self.chosen = {name: chosen_in(GROUPS[name], name, each) for name, each in given.items()}
        steps = None if total_steps is None else check_number("total_steps", total_steps, 1)
        self.chosen["run"] = {"total_steps": steps} if steps else {}
        self._saved = saved or {}
        self._defaults: Table = {}
        self._basis: dict[str, Any] = {}

    def derive(self, defaults: Table, basis: Mapping[str, Any]) -> None:
        """`basis` is all that `defaults` follow from. While it holds, so do the saved ones."""
        self._basis = {**basis, "styles": self.chosen.get("mediator", {}).get("styles")}
        self._defaults = defaults
        if all(self._basis.get(k) == value for k, value in self._saved.get("basis", {}).items()):
            self._take_defaults(self._saved)

    def continue_from(self, options: Mapping[str, Any], derived: Mapping[str, Any]) -> None:
        """On resuming, whatever is not chosen now stays as it was. Code is never taken over."""
        earlier = as_table(chosen_part(options, derived))
        for name, chosen in self.chosen.items():
            self.chosen[name] = _without_code(earlier.get(name, {})) | chosen
        self._take_defaults(derived)

    def _take_defaults(self, record: Mapping[str, Any]) -> None:
        saved = as_table(record)
        for name in self.chosen.keys() & GROUPS.keys():
            saved[name] = chosen_in(GROUPS[name], name, _without_code(saved.get(name, {})))
        self._defaults = {name: each | saved.get(name, {}) for name, each in self._defaults.items()}

    def values(self, name: str) -> dict[str, Any]:
        return self._defaults[name] | self.chosen.get(name, {})

    @property
    def network(self) -> NetworkSettings:
        return NetworkSettings(**self.values("network"))

    @property
    def settings(self) -> Settings:
        kinds = get_type_hints(Settings).items()
        return Settings(**{name: kind(**self.values(name)) for name, kind in kinds})

    def options(self) -> dict[str, Any]:
        """Every option, as the module's constructor takes it."""
        return as_options({name: self.values(name) for name in self.chosen})

    def derived(self) -> dict[str, Any]:
        """The options that nobody chose, and what they follow from."""
        unset = {
            name: {key: value for key, value in self._defaults[name].items() if key not in chosen}
            for name, chosen in self.chosen.items()
        }
        return {"basis": self._basis, **as_options(unset)}


def as_table(options: Mapping[str, Any]) -> Table:
    run = {key: options[key] for key in ("total_steps",) if key in options}
    return {"run": run, **{name: dict(options[name]) for name in GROUPS if name in options}}


def as_options(table: Table) -> dict[str, Any]:
    return {**table["run"], **{name: table[name] for name in GROUPS if table.get(name)}}


def _without_code(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if not code_in({key: value})}
