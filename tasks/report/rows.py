"""A finished report as typed rows. `report.json` holds it."""

from dataclasses import asdict, dataclass

import pyarrow as pa
from pydantic import BaseModel

from tasks.report.curves import Mean
from tasks.verdict.choices import Ranked, ShareAdvice
from tasks.verdict.comparisons import Comparison, Difference
from tasks.verdict.wording import Answer

FILE = "report.json"


@dataclass(frozen=True)
class Result:
    """One trained detector."""

    detector: str
    arm: str
    budget: int
    draw: int
    seed: int
    share: float | None
    split: str
    mAP: float
    AP50: float
    AP75: float
    real_images: int
    synthetic_images: int
    steps: int


class Report(BaseModel, frozen=True):
    answer: Answer
    verdicts: list[Comparison]
    """Each arm against the baseline, with the headline first."""
    rivals: list[Comparison]
    ranking: list[Ranked]
    shares: list[ShareAdvice]
    breakdown: list[Difference]
    curves: list[Mean]
    results: list[Result]

    def table(self, name: str = "verdicts") -> pa.Table:
        """One of the lists of rows, by its name. `.to_pandas()` makes a data frame of it."""
        return pa.Table.from_pylist([asdict(row) for row in getattr(self, name)])
