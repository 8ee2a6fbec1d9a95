"""`plan.json`: which keys of `params.yaml` the plan wrote, so that it can tell them from those that the user set."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from detection.base.documents import load_text, parse_yaml
from detection.base.errors import InputError
from detection.base.files import write_text
from flows.workspace.params_file import with_changes, with_comments
from flows.workspace.presets import PLANNED, preset_text
from flows.workspace.schema import comment_of
from tasks.engine.digests import digest_of
from tasks.params import Params, params_text, parse_params
from tasks.planning.costs import Speed
from tasks.planning.draft import Draft

PLAN = Path("plan.json")
LENGTH_KEYS = ("steps", "epochs", "steps_images")
"""A recipe's length is the plan's or the user's as a whole."""


class PlanRecord(BaseModel):
    preset: str
    hours: float | None = None
    """What the user last gave."""
    promised_hours: float | None = None
    """None while no plan has been made."""
    values: dict[str, Any] = {}
    """What the plan wrote, by dotted key."""
    yours: list[str] = []
    """Keys that were given to `--set`. They are the user's whatever their values."""
    settings_digest: str = ""
    """Of the settings that the promise is for."""
    speeds: dict[str, Speed] = {}
    speeds_digest: str = ""
    """Of the settings and the hardware that they were timed with."""

    @classmethod
    def read(cls, workspace: Path) -> "PlanRecord | None":
        try:
            return cls.model_validate_json(load_text(workspace / PLAN)) if (workspace / PLAN).exists() else None
        except ValidationError:
            raise InputError(f"{PLAN} is damaged: restore it from git, or delete it") from None

    @classmethod
    def of(cls, workspace: Path) -> "PlanRecord":
        """With no such file, the opening comment of `params.yaml` names the preset."""
        if record := cls.read(workspace):
            return record
        named = re.match(r"# The `(\w+)` preset", params_text(workspace))
        if not named or named[1] not in PLANNED:
            which = f"the {named[1]} preset" if named else "neither"
            raise InputError(f"only workspaces from the cpu and gpu presets are planned, and this is from {which}")
        return cls(preset=named[1])

    def write(self, workspace: Path) -> None:
        write_text(workspace / PLAN, self.model_dump_json(indent=2) + "\n")


def settings_digest(params: Params) -> str:
    """Of all that a run's time depends on. The dataset's place and the verdict's wording are no part of that."""
    return digest_of(
        params.model_dump(
            mode="json", exclude={"data": {"path"}, "verdict": True, "evaluate": {"split"}}, warnings=False
        )
    )


def leaves(data: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict) and data:
        for key, value in data.items():
            yield from leaves(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, data


def _stated(text: str) -> dict[str, Any]:
    """The keys that a file states, with their checked values, so that 1e-3 is 0.001."""
    data = parse_yaml(text, "params.yaml")
    return dict(leaves(parse_params(data).model_dump(mode="json", exclude_unset=True, warnings=False)))


def _without_absent_sections(settings: dict[str, Any]) -> dict[str, Any]:
    present = {key: value for key, value in settings.items() if value is not None}
    return present | {"evaluate": {key: value for key, value in settings["evaluate"].items() if value is not None}}


def draft_of(text: str, record: PlanRecord) -> Draft:
    """The settings with the last plan undone. A key is the user's if it is not as the plan or the preset left it."""
    preset = _stated(preset_text(record.preset))
    now = _stated(text)
    yours = {key for key, value in now.items() if value != record.values.get(key, preset.get(key))} | set(record.yours)
    for recipe, _, key in [each.rpartition(".") for each in yours]:
        yours |= {f"{recipe}.{each}" for each in LENGTH_KEYS} if key in LENGTH_KEYS[:2] else set()
    undone = {key: preset[key] for key in record.values if key in now.keys() & preset.keys() - yours}
    if not any(key.startswith("equal.") for key in now):  # A file from before that section gets the strong baseline.
        undone |= {key: value for key, value in preset.items() if key.startswith("equal.")}
    settings = parse_params(parse_yaml(text, "params.yaml")).model_dump(mode="json", warnings=False)
    draft = Draft(_without_absent_sections(settings), yours)
    for key, value in undone.items():
        draft = draft.choose(key, value, "")
    return draft


def planned_text(text: str, draft: Draft, before: Mapping[str, Any]) -> str:
    """The file with the draft's choices, each with its reason. Keys that were planned `before` lose theirs."""
    now = _stated(text)
    changes = [
        (key, choice.value) for key, choice in draft.choices.items() if key not in now or now[key] != choice.value
    ]
    reasons = {key: f"Planned: {choice.reason}." for key, choice in draft.choices.items() if choice.reason}
    return with_comments(with_changes(text, changes), {key: comment_of(key) for key in before} | reasons)


def claimed(record: PlanRecord, changes: Sequence[tuple[str, Any]]) -> tuple[PlanRecord, list[tuple[str, Any]]]:
    """For `--set`: its keys become the user's. Returns the changes to make, in which a length that the user gives
    replaces the plan's whole, and so holds for every budget."""
    keys = {key for dotted, value in changes for key, _ in leaves(value, dotted)}
    recipes = {key.rpartition(".")[0] for key in keys if key.rpartition(".")[2] in LENGTH_KEYS[:2]}
    growth = sorted({f"{recipe}.steps_images" for recipe in recipes} & record.values.keys() - keys)
    values = {key: value for key, value in record.values.items() if key not in keys and key not in growth}
    record = record.model_copy(update={"values": values, "yours": sorted({*record.yours, *keys})})
    return record, [*changes, *((key, None) for key in growth)]
