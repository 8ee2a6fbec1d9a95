"""A stage's output, or a copy of one, and what its workspace knows of it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.shards import Shards, splits_in
from tasks.params import Params, load_params

MARKS = {
    "generator.json": "generator",
    "generation_config.json": "released generator",
    "detector.json": "detector",
    "detections.parquet": "scores",
    "detections_generated.parquet": "fidelity",
    "ids.json": "budget",
    "doubts.json": "audit",
}


def json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged: it is not a JSON object") from None


@dataclass(frozen=True)
class Artifact:
    path: Path

    @classmethod
    def at(cls, path: Path) -> "Artifact":
        """A file stands for its folder, unless it is one shard. So does the folder above a stage's `shards`."""
        path = path.absolute()
        if (path / "shards").is_dir() and not splits_in(path):
            path /= "shards"
        elif path.is_file() and not splits_in(path) and path.name in (*MARKS, "summary.json", "model.safetensors"):
            path = path.parent
        if not (artifact := cls(path)).kind:
            raise InputError(f"{path} is not shards, a generator, a detector, scores or a stage's output")
        return artifact

    @cached_property
    def summary(self) -> dict[str, Any]:
        return json_object(self.path / "summary.json") if (self.path / "summary.json").is_file() else {}

    @cached_property
    def kind(self) -> str:
        if splits_in(self.path):
            return "shards"
        return next(
            (kind for name, kind in MARKS.items() if (self.path / name).is_file()), self.summary.get("stage", "")
        )

    @cached_property
    def artifacts(self) -> Path | None:
        """The workspace's `artifacts` folder, if this lies in one."""
        return next((above for above in self.path.parents if (above / "records").is_dir()), None)

    @cached_property
    def params(self) -> Params | None:
        """Its workspace's settings as they are now, if it lies in one and they are valid."""
        with suppress(InputError, OSError):
            return load_params(self.artifacts.parent) if self.artifacts else None
        return None

    def record_of(self, digest: str | None) -> dict[str, Any] | None:
        """The stage, settings, versions and time that made the output with this digest."""
        paths = sorted((self.artifacts / "records").glob("*.json")) if self.artifacts and digest else []
        made = [record for record in map(json_object, paths) if record.get("digest") == digest]
        arm = self.path.relative_to(self.artifacts).parts[0] if self.artifacts else ""
        return next((record for record in made if f"-{arm}-" in record["stage"]), made[0] if made else None)

    @cached_property
    def real(self) -> dict[str, Shards]:
        """The workspace's real images, by split."""
        folder = self.artifacts and self.artifacts / "ingest"
        return {split: Shards(folder, split) for split in splits_in(folder)} if folder else {}

    @cached_property
    def images(self) -> dict[str, Shards]:
        """The images that it holds or lists, by split."""
        if self.kind == "budget" and self.real:
            ids = set(read_json(self.path / "ids.json"))
            return {**self.real, "train": self.real["train"].where(lambda record: record.id in ids)}
        if self.kind == "audit":
            return Artifact(self.path.with_name("shards")).images
        inside = self.path / "generated" if self.kind == "fidelity" else self.path
        inside = self.path.parents[2] / "images" if self.kind == "add" else inside  # The source that it names.
        return {split: Shards(inside, split) for split in splits_in(inside)}
