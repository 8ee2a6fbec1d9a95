"""`params.yaml`, typed and checked. Arms and detectors bring their own sections."""

import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from detection.base.documents import MAX_YAML_BYTES, load_text, merged, parse_yaml
from detection.base.errors import InputError
from detection.data.settings import (
    Augment,
    Blend,
    Data,
    Natural,
    OutsideSettings,
    Rule,
    Strong,
)
from detection.detectors import DETECTORS, KINDS, MODEL_KINDS
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.kind import DetectorKind
from geodiffusion.settings import Finetune, GeneratorSettings, Layouts, Sampler
from tasks.arms import ARMS, BASELINE, arm_named
from tasks.arms.generated import Variant
from tasks.engine.runtime import Runtime
from tasks.problems import NAME, checked, explain
from tasks.sections import OPTIONAL, Audit, Check, Evaluate, Fidelity, Percent, Verdict, with_sections

MAX_TRAININGS = 2000


TAKEN = (
    *ARMS,
    *KINDS,
    *("stamp", "ingest", "source", "split", "add", "trial", "aim", "encode", "finetune", "judge", "check", "shortcuts"),
    *("sample", "audit", "train", "fidelity", "quality", "evaluate", "choose", "report_arm", "report", "outside"),
    *("oracle", "records", "contents", "drawn", "data", "upgrades", "generator"),
)
"""Names that stages, folders and stamps have already."""


_ArmsAndDetectors: Any = with_sections("Own", {name: each.settings for name, each in (ARMS | DETECTORS).items()})


class Params(_ArmsAndDetectors):
    budgets: tuple[Percent, ...]
    """How much of the real training data each experiment gets, in whole percents."""
    arms: tuple[str, ...]
    """What the detectors train on: `real`, `subset`, `full`, `paste`, `repeat`, or a name from `sources` or `variants`.
    `real` is the baseline that the others are compared with."""
    detectors: tuple[str, ...]
    """The detectors to train: `faster_rcnn`, `diffusiondet`, or a name from `models`."""
    seeds: tuple[Natural, ...]
    """Each seed repeats the detectors, and an interval needs several. These five lists may make up to 2,000
    trainings."""
    draws: tuple[Natural, ...]
    """Each draw repeats the choice of images, the generator and its samples too."""
    rule: Rule
    """How arms are kept comparable. With `equal`, all have the same steps, batch and augmentation. With `paper`,
    synthetic images enlarge the batch, and images are only flipped."""
    trial: bool = False
    """Before a run pays for a generator, check that the first detector can learn the real data, and stop if not."""
    sources: dict[str, OutsideSettings] = {}
    """Labelled images that were made elsewhere, such as `{renders: {path: ../renders}}`. Each name is an arm."""
    variants: dict[str, dict[str, dict[str, Any]]] = {}
    """The `subset` arm with other settings, such as `{subset_bold: {sampler: {variation: 0.5}}}`. Each name starts with
    `subset_`, and is an arm. It may change `generator`, `finetune`, `layouts` and `sampler`."""
    models: dict[str, dict[str, Any]] = {}
    """Your own detectors, such as `{detr: {kind: transformers, model: facebook/detr-resnet-50}}`. Each name is a
    detector, whose `kind` is `transformers` or `command`."""
    data: Data
    verdict: Verdict
    evaluate: Evaluate
    augment: Augment
    equal: Strong = Strong()
    generator: GeneratorSettings = OPTIONAL
    finetune: Finetune = OPTIONAL
    layouts: Layouts = OPTIONAL
    sampler: Sampler = OPTIONAL
    check: Check = Check()
    mix: Blend = OPTIONAL
    audit: Audit = Audit()
    fidelity: Fidelity = OPTIONAL
    judge: FasterRCNNSettings = OPTIONAL
    """The Faster R-CNN that measures fidelity. It trains on all the real training images."""
    watch_source: bool = False
    """Also rerun a stage when the code that it imports is edited. It is for people who change that code."""
    runtime: Runtime = Runtime()

    @field_validator("budgets", "arms", "detectors", "draws", "seeds")
    @classmethod
    def _each_once(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if not values or len(set(values)) < len(values):
            raise ValueError("list at least one, and each only once")
        return values

    @field_validator("sources", "variants", "models")
    @classmethod
    def _names_suit_paths(cls, named: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        for name in named:
            if not re.fullmatch(NAME, name):
                raise ValueError(f"{name!r} must start with a letter, and have up to 40 letters, digits, - and _")
            if name.lower() in TAKEN or re.search(r"_at_\d+$|^(test|arm)-", name):
                raise ValueError(f"the name {name} is taken: choose another")
            if info.field_name != "models" and name.startswith(Variant.PREFIX) != (info.field_name == "variants"):
                raise ValueError(f"{name}: the names of variants, and no others, start with {Variant.PREFIX}")
        return named

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        own = [name.lower() for name in (*self.sources, *self.variants, *self.models)]
        if twice := [name for name in own if own.count(name) > 1]:
            raise ValueError(f"sources, variants and models have the name {twice[0]} twice")
        arms = [*ARMS, *self.sources, *self.variants]
        detectors = [*DETECTORS, *self.models]
        named = {"arms": arms, "verdict.arm": arms}
        named |= dict.fromkeys(("detectors", "verdict.detector", "audit.by"), detectors)
        for key, known in named.items():
            for name in value if isinstance(value := self.at(key), list) else [value]:
                if name not in known:
                    raise ValueError(f"{key}: should be one of {', '.join(known)}, not {name!r:.60}")
        if len({f"{a}-{b}" for a in self.detectors for b in self.arms}) < len(self.detectors) * len(self.arms):
            raise ValueError("two pairs of a detector and an arm join to the same stage name: write _ in place of -")
        return self

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        needs = {section: f"the arm {name}" for name in self.arms for section in arm_named(name).sections}
        needs |= {section: f"variants.{name}" for name in self.variants for section in Variant.SECTIONS}
        for name in (name for name in self.detectors if name in DETECTORS):
            keys = [name, f"evaluate.{name}"] if DETECTORS[name].inference else [name]
            needs |= dict.fromkeys(keys, f"the detector {name}")
        for key, who in needs.items():
            if self.at(key) is None:
                raise ValueError(f"{key} is missing, and {who} needs it: copy it from a new workspace's params.yaml")
        trainings = (
            len(self.budgets) * len(self.compared_arms) * len(self.detectors) * len(self.draws) * len(self.seeds)
        )
        if trainings > MAX_TRAININGS:
            raise ValueError(
                f"budgets, arms, detectors, draws and seeds make {trainings} trainings: over {MAX_TRAININGS}"
            )
        if self.audit.by and (BASELINE.name not in self.arms or self.audit.by[0] not in self.detectors):
            raise ValueError(f"audit.by needs the arm {BASELINE.name}, and {self.audit.by[0]} among the detectors")
        return self

    @model_validator(mode="after")
    def _models_are_whole(self) -> Self:
        commands = [name for name in self._models if name in self.detectors and self.kind_of(name).is_command]
        if commands and self.mix and self.mix.real_finish:
            raise ValueError(f"mix.real_finish must be 0, as the command {commands[0]} is given one fixed mix")
        return self

    @model_validator(mode="after")
    def _generators_sections_agree(self) -> Self:
        self._check_generator()
        for name in self.variants:
            own = self.for_arm(name).generator
            if (own.base, own.released) != (self.generator.base, self.generator.released):
                raise ValueError(f"variants.{name} cannot change generator.base or generator.released")
            if not own.has_exemplars and (self.generator.has_exemplars or own.size != self.generator.size):
                raise ValueError(
                    f"variants.{name} has no exemplars, so it learns from the latents of the main generator, which "
                    "must have its size and no exemplars either: make the one with exemplars the variant"
                )
            try:
                self.for_arm(name)._check_generator()
            except ValueError as error:
                raise ValueError(f"variants.{name}: {error}") from None
        return self

    def _check_generator(self) -> None:
        if not (self.generator and self.finetune and self.layouts):
            return
        generator = self.generator
        restage = self.layouts.restage
        if not (generator.base or generator.released) and self.finetune.tune != "all":
            raise ValueError(f"finetune.tune: {self.finetune.tune} needs a generator.base to start from")
        for arm in map(arm_named, self.arms):
            if generator.released and arm.generator == "budget":
                raise ValueError(f"generator.released has seen all the data: list the arm full in place of {arm.name}")
        if (restage.night or restage.rain) and not (generator.weather or generator.released):
            raise ValueError("layouts.restage needs generator.weather: true")
        if self.layouts.words and (generator.window or not (generator.base or generator.released)):
            raise ValueError("layouts.words needs Stable Diffusion as generator.base, and no generator.window")
        for key, is_asked in (
            ("layouts.aim", self.layouts.aim),
            ("sampler.fast: auto", self.at("sampler.fast") == "auto"),
        ):
            if is_asked and BASELINE.name not in self.arms and self.generates:
                raise ValueError(f"{key} needs the arm {BASELINE.name}")
        for key in ("sampler.variation", "finetune.object_crops"):
            if self.at(key) and not generator.has_exemplars:
                raise ValueError(f"{key} has no effect while generator.conditioning has no exemplars: set it to 0")

    @cached_property
    def _models(self) -> dict[str, Any]:
        found = {}
        for name, stated in self.models.items():
            if (kind := MODEL_KINDS.get(str(stated.get("kind")))) is None:
                raise ValueError(
                    f"models.{name}.kind: should be {' or '.join(MODEL_KINDS)}, not {stated.get('kind')!r}"
                )
            own = kind.completed({key: value for key, value in stated.items() if key != "kind"}, self.faster_rcnn)
            found[name] = checked(kind.settings, own, f"models.{name}")
        return found

    def kind_of(self, detector: str) -> DetectorKind:
        return KINDS[self.models[detector]["kind"] if detector in self.models else detector]

    def detector(self, name: str) -> Any:
        """The settings of a detector, or of the judge. What a model leaves out follows `faster_rcnn`."""
        return self._models[name] if name in self.models else getattr(self, name)

    @property
    def compared_arms(self) -> list[str]:
        """`arms`, with ours first, and each that adds images again at every further share."""
        listed = [*(name for name in ARMS if name in self.arms), *(name for name in self.arms if name not in ARMS)]
        further = [round(100 * share) for share in self.mix.shares[1:] if share] if self.mix else []
        return [each.name for arm in map(arm_named, listed) for each in (arm, *map(arm.at, further * arm.adds_images))]

    def for_arm(self, name: str | None) -> Self:
        """The settings as one arm sees them: with a variant's changes, and with its one share."""
        arm = arm_named(name or BASELINE.name)
        changes = dict[str, Any]()
        for section, stated in self.variants.get(arm.home, {}).items():
            if section not in Variant.SECTIONS:
                raise ValueError(f"variants.{arm.home} can change {', '.join(Variant.SECTIONS)}, and not {section}")
            whole = merged(self.at(section), stated)
            changes[section] = checked(type(getattr(self, section)), whole, f"variants.{arm.home}.{section}")
        if self.mix and isinstance(shares := self.mix.share, tuple):
            share = next((each for each in shares if round(100 * each) == arm.percent), shares[0])
            changes["mix"] = self.mix.model_copy(update={"share": share})
        return self.model_copy(update=changes) if changes else self

    def at(self, key: str) -> Any:
        """The value of a dotted key, as plain data. None if its section is absent."""
        section, *inner = key.split(".")
        value = self.model_dump(mode="json", include={section}, warnings=False)[section]
        for part in inner:
            value = value and value.get(part)
        return value

    @property
    def generates(self) -> bool:
        return any(arm_named(arm).generator for arm in self.arms)

    @property
    def optional_stages(self) -> list[str]:
        """The kinds that an experiment has only if it asks for them."""
        generators = [self.for_arm(arm) for arm in self.arms if arm_named(arm).generator]
        asked = {
            "trial": generators and self.trial and BASELINE.name in self.arms,
            "aim": any(each.layouts.aim for each in generators),
            "check": generators and self.check.features,
            "shortcuts": any(each.sampler.fast == "auto" for each in generators),
            "choose": self.evaluate.split == "test" and len(self.compared_arms) > len(self.arms),
        }
        return [kind for kind, is_asked in asked.items() if is_asked]

    def inference(self, detector: str) -> Any:
        """A detector's test-time settings, if it has any."""
        return getattr(self.evaluate, detector, None)


def parse_params(raw: Any) -> Params:
    try:
        params: Params = Params.model_validate(raw)
    except ValidationError as invalid:
        raise InputError(f"params.yaml: {explain(Params, invalid)}") from None
    return params


def params_text(folder: Path) -> str:
    return load_text(folder / "params.yaml", MAX_YAML_BYTES)


@lru_cache(maxsize=1)
def _parsed(text: str) -> Params:
    """A run reads the file again before and after every stage, to see whether it has changed."""
    return parse_params(parse_yaml(text, "params.yaml"))


def load_params(folder: Path) -> Params:
    return _parsed(params_text(folder))
