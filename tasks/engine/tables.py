"""CSV files for people, spreadsheets and DVC's plots."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detection.base.files import atomic_write


def _cell(value: Any) -> Any:
    if value is None:
        return "n/a"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 4) if isinstance(value, float) else value


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    with atomic_write(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *([_cell(row[column]) for column in columns] for row in rows)])


def write_losses(path: Path, losses: Sequence[float], points: int = 200) -> None:
    """The loss curve, as means over equal runs of steps."""
    width = -(-len(losses) // points)
    runs = [(at, losses[at : at + width]) for at in range(0, len(losses), width)]
    write_csv(path, ["step", "loss"], [{"step": at + len(run), "loss": sum(run) / len(run)} for at, run in runs])
