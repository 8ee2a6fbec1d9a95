"""`geodiffusion upgrade`: bring a workspace up to this release, and keep all the finished work that still holds."""

import contextlib
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from detection.base.documents import parse_yaml
from detection.base.errors import InputError, first_few
from detection.base.files import read_json, write_json, write_text
from detection.data.photos import bytes_digest
from detection.data.shards import Shards
from detection.data.splits import HeldOut, RecordedSplit
from flows.running.staleness import UNFINISHED_UPGRADE, describe_input, own_changes
from flows.workspace import forecast
from flows.workspace.dvc_adapter import drop_dead_claims, open_pipeline
from flows.workspace.dvc_file import DvcFile, NeedsUpgrade, Shape
from flows.workspace.forecast import INGEST, Forecast
from flows.workspace.home import git, only_run
from flows.workspace.params_file import without_idle_settings
from tasks.engine.execute import key_of
from tasks.engine.scratch import STATE
from tasks.engine.sources import check_sources, data_is_absent
from tasks.engine.stamps import UPGRADES, fresh_stamps, read_upgrades, write_stamps
from tasks.graph import CONTENTS, GATHERS, HELD_OUT, STAMP, Job, jobs
from tasks.params import params_text, parse_params

BACKED_UP = ("params.yaml", "dvc.yaml", "dvc.lock")


class Survey:
    """Which stages are finished, by the workspace's own `dvc.yaml` and whichever release made them."""

    def __init__(self, workspace: Path) -> None:
        self.text, self.reset = without_idle_settings(params_text(workspace))
        self.params = params = parse_params(parse_yaml(self.text, "params.yaml"))
        self.file = DvcFile.read(workspace)
        self.jobs = {name: job for name, job in jobs(params).items() if job.kind != "stamp"}
        self.unfinished: dict[str, str] = {}
        """Those that are not finished, each with the reason."""
        self.data_is_absent = data_is_absent(params, workspace)
        sources = {path for job in self.jobs.values() for path in job.stamps if path.name.startswith("source-")}
        sources -= {STAMP / "source-upgrades"} | (set(INGEST.stamps) if self.data_is_absent else set())
        stamps = fresh_stamps(params, workspace, workspace, sources)
        ignored = [*self.reset, *(key for earlier in read_upgrades(workspace) for key in earlier["reset"])]
        with open_pipeline(workspace) as pipeline, contextlib.chdir(workspace):
            self.lost = "ingest" in pipeline.stages and pipeline.stages["ingest"].has_run and not INGEST.output.exists()
            for name, job in self.jobs.items():
                if name not in pipeline.stages:
                    self.unfinished[name] = "it has not run"
                elif changes := own_changes(pipeline, name, job, params, workspace, stamps, ignored):
                    self.unfinished[name] = changes[0]
                elif name.split("@")[0] in self.file.edited and not self._has_its_key(job):
                    self.unfinished[name] = "its entry in dvc.yaml was edited, so it may have missed a change"

    def _has_its_key(self, job: Job) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(read_json(job.record)["key"] == key_of(job, self.params))
        return False

    def makers(self, name: str) -> dict[str, str]:
        """By input, the stage that makes it."""
        names = {job: each for each, job in self.jobs.items()}
        job = self.jobs[name]
        found = {read: names[maker] for read in job.stage.reads if (maker := job.upstream(read))}
        reads = {path: read for read, path in job.optional_inputs(self.params).items()}
        return found | {
            reads[other.output]: each for each, other in self.jobs.items() if reads and other.output in reads
        }

    def ancestors(self, name: str) -> set[str]:
        return {each for maker in self.makers(name).values() for each in (maker, *self.ancestors(maker))}

    def why_not_current(self, name: str) -> str | None:
        earlier = (f"it follows {each}" for each in sorted(self.ancestors(name) & self.unfinished.keys()))
        return self.unfinished.get(name) or next(earlier, None)


@dataclass(frozen=True)
class _Outcome:
    reruns: dict[str, str]
    """Finished stages that will run again, each with the reason."""
    kept: dict[str, str]
    """Finished stages that would have, each with the reason."""
    accepted: list[str]
    """All that `--keep` names, whether or not they would have."""
    outdated: set[str]
    forecast: Forecast


def _outdated(survey: Survey) -> dict[str, str]:
    found = {}
    for name, job in survey.jobs.items():
        for part, now in job.versions(survey.params).items():
            if (then := survey.file.versions.get(part, now)) != now:
                found[name] = f"this release makes {part} differently (version {then} to {now})"
    return found


def _reruns(survey: Survey, outdated: dict[str, str], same: set[Path], exact: bool) -> dict[str, str]:
    """Every stage that will run, finished or not. `same` are the inputs that are known to come out as they are."""
    reruns = dict[str, str]()
    for name, job in survey.jobs.items():
        why = survey.unfinished.get(name) or outdated.get(name)
        for read, maker in survey.makers(name).items():
            path = job.optional_inputs(survey.params).get(read) or job.watched(read, survey.params.evaluate.split)
            if not why and maker in reruns and path not in same:
                known = exact and path.is_relative_to(CONTENTS)
                why = f"{describe_input(path)} will change" if known else f"it follows {maker.split('@')[0]}"
        if why or (job.kind in GATHERS and reruns):
            reruns[name] = why or "it gathers the others"
    return reruns


def _chosen(survey: Survey, keep: Sequence[str]) -> set[str]:
    chosen = set[str]()
    for wanted in keep:
        named = {name for name, job in survey.jobs.items() if wanted in (name, name.split("@")[0], job.kind)}
        if not named or survey.jobs[min(named)].kind in GATHERS:
            kinds = ", ".join(dict.fromkeys(job.kind for job in survey.jobs.values() if job.kind not in GATHERS))
            raise InputError(f"--keep {wanted}: name a stage of this experiment, or one of {kinds}")
        if not (finished := {name for name in named if not survey.why_not_current(name)}):
            raise InputError(f"--keep {wanted}: {min(named)} cannot be kept: {survey.why_not_current(min(named))}")
        chosen |= finished
    return chosen


def _held_out(workspace: Path, survey: Survey) -> str:
    """Earlier releases did not record a split that they made. Their shards show it."""
    if (workspace / HELD_OUT).exists():
        return (workspace / HELD_OUT).read_text("utf-8")
    recorded = HeldOut()
    summary = workspace / INGEST.output / "summary.json"
    if summary.exists() and "images held out as a seeded validation split" in read_json(summary)["notes"]:
        data = read_json(workspace / INGEST.record)["settings"]["data"]
        val = Shards(summary.parent, "val")
        images = {record.id: bytes_digest(image) for record, image in zip(val.records, val.images(), strict=True)}
        recorded = HeldOut(val=RecordedSplit(seed=data["seed"], percent=data["val_percent"], images=images))
    return recorded.text


def _decide(workspace: Path, survey: Survey, keep: Sequence[str], stored: Path) -> _Outcome:
    """A stage that is kept must go on fitting its inputs, so whatever would change those is kept too."""
    outdated = _outdated(survey)
    splits = [job for job in survey.jobs.values() if job.kind == "split"]
    chosen = _chosen(survey, keep) | ({"ingest"} if survey.data_is_absent else set())
    has_work = any(name not in survey.unfinished for name, job in survey.jobs.items() if job.stage.gpus != "none")
    forecasts = dict[bool, Forecast]()

    def predicted(kept: set[str]) -> tuple[dict[str, str], Forecast]:
        changing = {name: why for name, why in outdated.items() if name not in kept}
        as_stored = "ingest" not in changing and "ingest" not in survey.unfinished
        if has_work and as_stored not in forecasts and any(survey.jobs[name].contents for name in changing):
            copy = stored.with_name(f"trial-{as_stored}")
            held_out = _held_out(workspace, survey)
            try:
                forecasts[as_stored] = forecast.try_out(
                    workspace, survey.params, survey.text, held_out, splits, copy, stored if as_stored else None
                )
            except InputError as error:
                raise InputError(f"{error}. To go on with the shards as they are, give --keep ingest") from None
        expected = forecasts.get(as_stored, {})
        return _reruns(survey, changing, forecast.unchanged(expected, stored), bool(expected)), expected

    unkept = predicted({"ingest"} & chosen)[0]
    kept = {name: unkept.get(name) or outdated[name] for name in chosen if name in unkept or name in outdated}
    reruns, expected = predicted(set(kept))
    for name in sorted(chosen & reruns.keys()):
        kept |= dict.fromkeys(survey.ancestors(name) & reruns.keys() - kept.keys(), f"{name} was made from it")
    reruns, expected = predicted(set(kept))
    finished = {name: why for name, why in reruns.items() if name not in survey.unfinished}
    kept = {name: kept[name] for name in survey.jobs if name in kept}
    return _Outcome(finished, kept, sorted(chosen), set(outdated) - set(kept), expected)


def _listed(reasons: dict[str, str]) -> list[str]:
    """A line for each kind of stage and reason."""
    groups = defaultdict(list)
    for name, why in reasons.items():
        groups[name.split("@")[0], why].append(name)
    return [
        f"  {names[0] if len(names) == 1 else f'{kind} ({len(names)} stages)':<36}  {why}"
        for (kind, why), names in groups.items()
    ]


def _account(workspace: Path, survey: Survey, outcome: _Outcome) -> list[str]:
    staying = [name for name in survey.jobs if name not in {*survey.unfinished, *outcome.reruns, *outcome.kept}]
    ran = {name: why for name, why in survey.unfinished.items() if (workspace / survey.jobs[name].record).exists()}
    records = {path.name for path in (workspace / INGEST.record.parent).glob("*.json")}
    unlisted = records - {job.record.name for job in survey.jobs.values()}
    partial = [path.name.split(".")[0] for path in (workspace / STATE).glob("scratch/*/")]
    lines = [f"params.yaml: {key} has no effect, and is set back to its default." for key in survey.reset]
    for heading, reasons in (
        ("These finished stages will rerun:", outcome.reruns),
        ("These are kept as they are, though they would have rerun:", outcome.kept),
        ("These were stale already:", ran),
    ):
        lines += [heading, *_listed(reasons)] if reasons else []
    if outcome.accepted:
        lines.append(f"Accepted as they are, which {UPGRADES} records: {first_few(outcome.accepted)}.")
    if staying:
        kinds = ", ".join(dict.fromkeys(name.split("@")[0] for name in staying))
        lines.append(f"{len(staying)} finished stages stay cached: {kinds}.")
    if any(survey.jobs[name].stage.gpus == "processes" for name in outcome.reruns):
        lines.append("To accept a kind of stage as it is, give --keep, as in --keep finetune.")
    if unlisted and survey.file.shape is None:
        lines.append(
            f"{len(unlisted)} finished stages that params.yaml does not list will rerun if it lists them again."
        )
    if partial and survey.file.shape is None:
        lines.append(f"Interrupted stages will start from their beginning: {first_few(partial)}.")
    return lines or ["No finished stage will rerun."]


def _finish_or_undo(workspace: Path) -> None:
    """An upgrade that was interrupted is undone, so that it can be made again."""
    if (marker := workspace / UNFINISHED_UPGRADE).exists():
        for saved in (workspace / marker.read_text()).iterdir():
            shutil.copyfile(saved, workspace / saved.name)
        marker.unlink()


def _apply(workspace: Path, survey: Survey, outcome: _Outcome, stored: Path) -> Path:
    """Returns the folder that has the files as they were."""
    now = datetime.now(UTC)
    params = survey.params
    held_out = _held_out(workspace, survey)
    (workspace / (backup := STATE / "upgrades" / now.strftime("%Y-%m-%d-%H%M%S"))).mkdir(parents=True, exist_ok=True)
    for name in (name for name in BACKED_UP if (workspace / name).exists()):
        shutil.copyfile(workspace / name, workspace / backup / name)
    write_text(workspace / UNFINISHED_UPGRADE, str(backup))
    if survey.reset:
        write_text(workspace / "params.yaml", survey.text)
    write_text(workspace / HELD_OUT, held_out)
    write_text(workspace / "dvc.yaml", survey.file.rendered(Shape.of(params)))
    for path in (path for path in (stored / CONTENTS).rglob("*") if path.is_file()):
        write_text(workspace / path.relative_to(stored), path.read_text("utf-8"))
    kept = {
        name: {
            "why": why,
            "record": str(record := survey.jobs[name].record),
            "key": read_json(workspace / record)["key"],
        }
        for name, why in outcome.kept.items()
    }
    entry = {"date": now.date().isoformat(), "release": version("geodiffusion"), "reset": survey.reset}
    write_json(workspace / UPGRADES, [*read_upgrades(workspace), entry | {"accepted": outcome.accepted, "kept": kept}])
    with contextlib.chdir(workspace), open_pipeline(workspace) as pipeline:
        write_stamps(params, workspace)
        # A stage that only follows another is accepted too. If that one comes out the same, DVC then skips it.
        holding = survey.jobs.keys() - survey.unfinished.keys() - outcome.outdated
        ready = [name for name in holding if all(path.exists() for path in pipeline.stages[name].inputs)]
        pipeline.accept(["stamp", *(name for name in pipeline.stages if name in ready and name != "report")])
    forecast.save(workspace, params, outcome.forecast)
    git(workspace, "add", str(HELD_OUT), str(UPGRADES), check=False)
    (workspace / UNFINISHED_UPGRADE).unlink()
    return backup


def upgrade(workspace: Path, keep: Sequence[str], dry_run: bool, say: Callable[[str], None]) -> None:
    with only_run(workspace), tempfile.TemporaryDirectory(dir=workspace / STATE) as scratch:
        _finish_or_undo(workspace)
        drop_dead_claims(workspace)
        survey = Survey(workspace)
        try:
            survey.file.check()
            if not survey.reset:
                say("This workspace is up to date." + " --keep applies only to an upgrade." * bool(keep))
                return
        except NeedsUpgrade as needed:
            say(f"{needed.why[0].upper()}{needed.why[1:]}.")
        if survey.lost:
            raise InputError(
                "dvc.lock lists finished stages, but artifacts/ingest is missing: restore it with "
                "`dvc pull --allow-missing` or `dvc checkout --allow-missing`, or move dvc.lock away to start afresh"
            )
        if not survey.data_is_absent or "ingest" in survey.unfinished:
            check_sources(survey.params, workspace)
        [source] = (
            ["unknown"]
            if survey.data_is_absent
            else fresh_stamps(survey.params, workspace, workspace, INGEST.stamps[1:]).values()
        )
        (stored := Path(scratch, "stored")).mkdir()
        forecast.describe_stored(
            workspace, [job for job in survey.jobs.values() if job.kind == "split"], source, stored
        )
        outcome = _decide(workspace, survey, keep, stored)
        for line in _account(workspace, survey, outcome):
            say(line)
        if dry_run:
            say("Nothing was changed.")
            return
        backup = _apply(workspace, survey, outcome, stored)
        say(f"Upgraded. The earlier files are in {backup}. Commit the changes, and then `geodiffusion run`.")
