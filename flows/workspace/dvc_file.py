"""A workspace's `dvc.yaml`: rendered from the graph, checked against it, and kept in step with `params.yaml`."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from detection.base.documents import MAX_YAML_BYTES, load_text, parse_yaml
from detection.base.errors import InputError, first_few
from detection.base.files import write_text
from flows.workspace.params_file import end_of
from tasks.arms import ARMS
from tasks.graph import HELD_OUT, STAMP, VERSIONS, Entry, entries
from tasks.params import Params

OPENING = """\
# geodiffusion writes its own stages in this file, and keeps them in step with params.yaml.
# You may add stages, metrics and plots of your own. They are kept.
"""
LISTS: dict[str, list[Any]] = {
    "metrics": ["artifacts/report/metrics.json"],
    "plots": [
        {
            "artifacts/report/curves.csv": {
                "template": "artifacts/report/curves.vega.json",
                "title": "mAP against the budget of real images",
                "x": "budget",
                "y": "mAP",
            }
        },
        {"artifacts/report/losses": {"x": "step", "y": "loss"}},
        "artifacts/report/previews",
    ],
}
OUR_NAMES = {entry.name for entry in entries(list(ARMS), audit=True, optional=())}
USERS_FIELDS = ("desc", "frozen")


class NeedsUpgrade(InputError):
    def __init__(self, why: str) -> None:
        super().__init__(f"{why}: run `geodiffusion upgrade`, which says what will rerun (--dry-run changes nothing)")
        self.why = why


@dataclass(frozen=True)
class Shape:
    """What decides which entries the file has. DVC itself follows the budgets, detectors, draws and seeds."""

    arms: list[str]
    audit: bool
    optional: list[str]

    @classmethod
    def of(cls, params: Params) -> "Shape":
        return cls(params.compared_arms, "audit" in params.model_fields_set, params.optional_stages)

    def covers(self, params: Params) -> bool:
        """Optional stages read the baseline or are read themselves, so none can stay that is not asked for."""
        has_audit = self.audit or not params.audit.by
        listed = set(params.compared_arms)
        has_arms = listed <= set(self.arms) <= listed | (set() if "choose" in self.optional else ARMS.keys())
        return has_arms and has_audit and self.optional == params.optional_stages


def _definition(entry: Entry, shape: Shape) -> dict[str, Any]:
    job = entry.job
    if job.kind == "stamp":
        return {"cmd": job.command, "always_changed": True, "outs": [str(STAMP)]}
    inputs = [*job.stamps, *(job.watched(name, "${evaluate.split}") for name in job.stage.reads)]
    inputs += job.inputs_from(shape.optional, "${budgets[0]}").values()
    outputs: list[Any] = [str(path) for path in (job.output, job.record, job.contents) if path]
    if job.kind == "ingest":
        outputs.append({str(HELD_OUT): {"cache": False, "persist": True}})
    matrix = {axis: f"${{{key}}}" if isinstance(key, str) else key for axis, key in entry.matrix.items()}
    fields = {
        "matrix": matrix,
        "cmd": job.command,
        "params": job.sections,
        "deps": list(map(str, inputs)),
        "outs": outputs,
    }
    return {name: value for name, value in fields.items() if value}


def _definitions(shape: Shape) -> dict[str, dict[str, Any]]:
    stages = {entry.name: _definition(entry, shape) for entry in entries(shape.arms, shape.audit, shape.optional)}
    stages["stamp"]["meta"] = {**asdict(shape), "versions": VERSIONS}
    return stages


def _dumped(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.width = 4096
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.indent(sequence=4, offset=2)
    yaml.dump(value, text)
    return text.getvalue()


def _holds(written: Any, ours: dict[str, Any]) -> bool:
    """A user may add to one of our stages. One that lacks something could be called cached when it has changed."""
    if not isinstance(written, dict) or written.keys() - {*ours, *USERS_FIELDS, "deps", "params"}:
        return False
    return all(
        isinstance(written.get(name), list) and all(each in written[name] for each in value)
        if isinstance(value, list)
        else written.get(name) == value
        for name, value in ours.items()
        if name != "meta"
    )


def _ours(stage: dict[str, Any]) -> set[str]:
    return {dep for dep in map(str, stage.get("deps") or ()) if dep.startswith("artifacts/")}


class DvcFile:
    def __init__(self, text: str = "stages: {}") -> None:
        self._text = text
        self._data = parse_yaml(text, "dvc.yaml")
        if not isinstance(self._data, dict) or not isinstance(self._data.get("stages"), dict):
            raise InputError("dvc.yaml has no stages: restore it from git")
        self._stages: dict[str, Any] = self._data["stages"]
        self.shape: Shape | None = None
        self.versions: dict[str, int] = dict.fromkeys(VERSIONS, 1)
        """Those that it was written for. Before files said so, every version was 1."""
        with suppress(KeyError, TypeError):
            meta = self._stages["stamp"]["meta"]
            self.shape = Shape(list(meta["arms"]), bool(meta["audit"]), list(meta["optional"]))
            self.versions = dict(meta["versions"])
        self._our_names = OUR_NAMES | (_definitions(self.shape).keys() if self.shape else set())

    @classmethod
    def read(cls, folder: Path) -> "DvcFile":
        return cls(load_text(folder / "dvc.yaml", MAX_YAML_BYTES))

    @property
    def edited(self) -> list[str]:
        """Our entries that are not as this release writes them."""
        ours = _definitions(self.shape) if self.shape else {}
        return [name for name, stage in ours.items() if not _holds(self._stages.get(name), stage)]

    def check(self) -> None:
        if self.shape is None:
            raise NeedsUpgrade("this workspace was made by an earlier release")
        changed = [name for name, version in self.versions.items() if VERSIONS.get(name, version) != version]
        if newer := [name for name in changed if self.versions[name] > VERSIONS[name]]:
            raise InputError(f"dvc.yaml is from a later release, with a newer {newer[0]}: install that release")
        if changed:
            raise NeedsUpgrade(
                f"this release makes {first_few(changed)} differently from the one that this workspace used"
            )
        if self.edited:
            raise NeedsUpgrade(f"dvc.yaml's {first_few(self.edited)} is not as this release writes it")

    def _with_users_fields(self, name: str, stage: dict[str, Any]) -> dict[str, Any]:
        written = self._stages.get(name)
        if not isinstance(written, dict):
            return stage
        # One of our own inputs that is no longer wanted is not the user's to keep.
        if _holds(written, stage) and not _ours(written) - _ours(stage):
            return written | {key: stage[key] for key in ("meta",) if key in stage}
        added = [dep for dep in written.get("deps") or () if str(dep) not in _ours(written)]
        kept = {key: written[key] for key in USERS_FIELDS if key in written}
        return stage | kept | ({"deps": [*stage.get("deps", ()), *added]} if added else {})

    def _users_stages(self) -> Iterator[str]:
        """Each as its owner wrote it, with the comments above it, unless it leans on an anchor elsewhere."""
        stages = next(
            node for key, node in YAML(typ="safe", pure=True).compose(self._text).value if key.value == "stages"
        )
        lines = self._text.splitlines(keepends=True)
        for key, node in stages.value:
            if key.value in self._our_names:
                continue
            own = {key.value: self._stages.get(key.value)}
            first = key.start_mark.line
            while first and lines[first - 1].lstrip().startswith("#"):
                first -= 1
            text = textwrap.dedent("".join(lines[first : self._text.count("\n", 0, end_of(node) - 1) + 1]))
            with suppress(InputError, YAMLError):
                if parse_yaml(text, "dvc.yaml") == own:
                    yield text.rstrip("\n") + "\n"
                    continue
            yield _dumped(own)

    def rendered(self, shape: Shape) -> str:
        wanted = _definitions(shape)
        ours = [_dumped({name: self._with_users_fields(name, stage)}) for name, stage in wanted.items()]
        if taken := sorted(wanted.keys() & self._stages.keys() - self._our_names):
            raise InputError(f"dvc.yaml has a stage of yours named {taken[0]}, which we now need: rename it")
        stages = textwrap.indent("\n".join([*ours, *self._users_stages()]), "  ")
        rest = {key: value for key, value in self._data.items() if key != "stages"}
        for key, items in LISTS.items():
            rest[key] = [*items, *(item for item in rest.get(key) or () if item not in items)]
        return f"{OPENING}stages:\n{stages}\n" + "\n".join(_dumped({key: value}) for key, value in rest.items())


def keep_in_step(folder: Path, params: Params) -> None:
    """Refuse a file that needs upgrading. Otherwise give it the entries of just the arms that are listed."""
    (file := DvcFile.read(folder)).check()
    if file.shape != Shape.of(params) or file.versions != VERSIONS:
        write_text(folder / "dvc.yaml", file.rendered(Shape.of(params)))


def check_for_dvc(folder: Path, params: Params) -> None:
    """Under plain DVC, which has read the file already. Entries of other arms do no harm there."""
    (file := DvcFile.read(folder)).check()
    if file.shape and not file.shape.covers(params):
        write_text(folder / "dvc.yaml", file.rendered(Shape.of(params)))
        raise InputError("dvc.yaml lacked stages that params.yaml now asks for, and has them now: run the same command")
