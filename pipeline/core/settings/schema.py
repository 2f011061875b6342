"""The settings of one job, and the table of all keys."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from pipeline.core.project import Project
from pipeline.core.settings.groups import ModelKeys, PlacingKeys, PruningKeys, RuntimeKeys
from pipeline.core.settings.keys import Affects, declared_keys, key
from pipeline.core.settings.ranges import Gigabytes, Index, Price, Seconds
from pipeline.core.settings.scenarios import SCENARIOS, Scenario, ScenarioKeys
from pipeline.core.settings.sections import (
    AuditOptions,
    BaselineSettings,
    DataSettings,
    MeasureSettings,
    PruningOptions,
    TrackingSettings,
)

STAGE_OPTIONS: dict[str, type] = {"pruning": PruningOptions, "timing_audit": AuditOptions}
STAGES = ("setup", "gpu_move", "batching", "pruning", "runtime", "timing_audit")
# These stages decide where and how much is computed, and optimise nothing.
PLACING_STAGES = ("setup", "gpu_move", "batching")
BUILT_IN_STAGES = {name: {"_target_": f"pipeline.stages.{name}.{name}"} for name in STAGES}


@dataclass(frozen=True, kw_only=True)
class Settings(ScenarioKeys, RuntimeKeys, PruningKeys, PlacingKeys, ModelKeys):
    """All that one job is asked to do. `tracking.*` is kept apart, so that credentials never reach a worker."""

    data: DataSettings = DataSettings()
    baseline: BaselineSettings = BaselineSettings()

    stages: tuple[str, ...] = key(STAGES, Affects.STAGES, "The stages, in order. Each is set up under `stage.NAME`.")
    stage: dict[str, dict[str, Any]] = key(BUILT_IN_STAGES, Affects.STAGES, "Each stage's `_target_` and options.")
    measure: MeasureSettings = MeasureSettings()
    screening: bool = key(
        False, Affects.MEASURING, "Leave out the scores on `data.eval` or by `data.evaluate`, as `optimize` first does."
    )
    profile: bool = key(False, Affects.MEASURING, "Save a `torch.profiler` trace and the costliest operators.")
    repeat: Index = key(0, Affects.MEASURING, "`repeat=range(5)` runs each job five times, in separate processes.")
    price_per_hour: Price | None = key(
        None, Affects.MEASURING, "What this machine costs, in any currency. It gives `cost_per_million`."
    )
    resume: bool = key(False, Affects.NOTHING, "Run only the jobs that have no finished result.")
    timeout_seconds: Seconds | None = key(
        7200.0, Affects.NOTHING, "A job is stopped after this long, or never with `null`. Waiting does not count."
    )
    cache_folder: str = key(
        ".pipeline_cache",
        Affects.NOTHING,
        "Where recovered models, conversions and predictions are kept, by their content.",
        quoting="path",
    )

    cache_limit_gb: Gigabytes = key(
        10.0, Affects.NOTHING, "After a command, the least recently used entries go until the cache is this small."
    )
    preset: str | None = key(None, Affects.NOTHING, "The preset that the job came from.", is_internal=True)
    start_folder: str = key(".", Affects.NOTHING, "The folder that the command was run in.", is_internal=True)
    config_folder: str | None = key(None, Affects.NOTHING, "The folder of `--config-dir`.", is_internal=True)

    @property
    def active_stages(self) -> tuple[str, ...]:
        """The stages that run. The built-in runtime stage does so only when something is asked of it."""
        is_asked = any(getattr(self, name) != getattr(Settings, name) for name in _RUNTIME_SWITCHES)
        if is_asked or self.stage.get("runtime") != BUILT_IN_STAGES["runtime"]:
            return self.stages
        return tuple(name for name in self.stages if name != "runtime")

    @property
    def project(self) -> Project:
        """The folders that the job works from."""
        return Project(self.start_folder, self.config_folder, self.cache_folder)

    @property
    def scenario_type(self) -> Scenario:
        """The scenario that `scenario` names."""
        return SCENARIOS[self.scenario]

    def unoptimised(self) -> "Settings":
        """Return the settings with nothing asked of the pruning and runtime stages."""
        names = [member.name for member in (*fields(PruningKeys), *fields(RuntimeKeys))]
        return replace(self, **{name: getattr(Settings, name) for name in names})

    def of_baseline(self) -> "Settings | None":
        """Return the baseline's settings, or None if there is none. What `baseline.*` leaves out is as in this job."""
        if not (self.baseline.model or self.baseline.weights):
            return None
        weights = self.baseline.weights or self.weights
        if self.baseline.weights == "none":
            weights = None
        return replace(
            self,
            model=self.baseline.model or self.model,
            weights=weights,
            weights_key=self.weights_key if weights else None,
            baseline=BaselineSettings(),
        )

    def path(self, text: str) -> Path:
        """Return a path from the settings, taken from the starting folder whatever the working directory is."""
        return self.project.path(text)

    def options(self, stage: str) -> dict[str, Any]:
        """Return what is configured under `stage.NAME`, without its `_target_`."""
        return {name: value for name, value in self.stage[stage].items() if name != "_target_"}

    def plain(self) -> dict[str, Any]:
        """Return the settings as JSON would hold them."""
        return msgspec.json.decode(msgspec.json.encode(asdict(self)))


@dataclass(frozen=True)
class FileKeys:
    """The keys that choose a YAML file or list a sweep. They are gone once each job has its settings."""

    measure: str = key(
        "default", Affects.MEASURING, "`quick` is 2 s and a threshold of 5%. `thorough` is 60 s, 1% and 44 calls."
    )
    preset: str | None = key(None, Affects.NOTHING, "A ready sweep: `batching`, `pruning`, `runtimes` or your own.")
    cells: tuple[dict[str, Any], ...] = key(
        (), Affects.NOTHING, "In a preset, a list of small grids. Each is a mapping of keys to values."
    )


# The keys of a job by their dotted names, with the options of the built-in stages.
JOB_KEYS = {declared.name: declared for declared in declared_keys(Settings)}
for _stage, _options in STAGE_OPTIONS.items():
    JOB_KEYS |= {declared.name: declared for declared in declared_keys(_options, f"stage.{_stage}.")}
# All keys that users can set.
USER_KEYS = {
    declared.name: declared
    for declared in (*JOB_KEYS.values(), *declared_keys(TrackingSettings, "tracking."), *declared_keys(FileKeys))
    if not declared.is_internal and declared.name != "stage"
}
# Setting any of these keys asks something of the runtime stage, and so makes it run.
_RUNTIME_SWITCHES = [
    name for name, declared in JOB_KEYS.items() if declared.stage == "runtime" and declared.needs is None
]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested keys in the dotted form that the command line uses."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted keys as nested mappings."""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, last = name.split(".")
        place = tree
        for section in sections:
            place = place.setdefault(section, {})
        place[last] = value
    return tree
