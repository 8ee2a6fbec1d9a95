"""When a comparison gets no verdict at all."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Row = dict[str, Any]


def differences(a: Mapping[str, Any], b: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted keys that both have and that differ, with their two values."""
    for key in (key for key in a if key in b and a[key] != b[key]):
        if isinstance(a[key], Mapping) and isinstance(b[key], Mapping):
            yield from differences(a[key], b[key], f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", a[key], b[key]


def objection(runs: Sequence[Row], pairs: Sequence[Row]) -> str | None:
    """Why an arm's runs cannot be compared with their pairs, if there is a reason."""
    for run, pair in zip(runs, pairs, strict=True):
        for key, own, other in differences(run["conduct"], pair["conduct"]):
            return f"the arms were not treated alike: {key} was {own} for {run['arm']} and {other} for {pair['arm']}"
    if len(runs) > 1 and not any(run["mAP"] for run in (*runs, *pairs)):
        return "every detector of both arms scored 0, so none of them learned anything"
    return None
