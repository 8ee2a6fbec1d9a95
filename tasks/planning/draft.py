"""Settings while a plan chooses them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Self

from detection.base.errors import InputError
from tasks.params import Params, parse_params


@dataclass(frozen=True)
class Choice:
    value: Any
    reason: str


def _with(data: dict[str, Any], keys: list[str], value: Any) -> dict[str, Any]:
    return data | {keys[0]: _with(data.get(keys[0], {}), keys[1:], value) if keys[1:] else value}


@dataclass(frozen=True)
class Draft:
    settings: dict[str, Any]
    """As plain data."""
    yours: Set[str] = frozenset()
    """The dotted keys that the user has set. They stay as they are."""
    choices: Mapping[str, Choice] = field(default_factory=dict)
    declined: frozenset[str] = frozenset()
    """The user's keys that a rule would have chosen."""

    def __getitem__(self, key: str) -> Any:
        value = self.settings
        for part in key.split("."):
            value = value[part]
        return value

    @property
    def params(self) -> Params:
        return parse_params(self.settings)

    def lead(self, detectors: Sequence[str]) -> str:
        """The section that sets the first detector's size and length. Those of `models` follow Faster R-CNN's."""
        if detectors[0] in self["models"] and "faster_rcnn" not in self.settings:
            raise InputError("params.yaml: a plan needs the section faster_rcnn, whose size and length models follow")
        return "faster_rcnn" if detectors[0] in self["models"] else detectors[0]

    def choose(self, key: str, value: Any, reason: str) -> Self:
        """A copy with the choice made, unless the key is the user's or its section is absent."""
        if "." in key and self.settings.get(key.split(".")[0]) is None:
            return self
        if key in self.yours:
            return replace(self, declined=self.declined | {key})
        choices = {**self.choices, key: Choice(value, reason)}
        return replace(self, settings=_with(self.settings, key.split("."), value), choices=choices)
