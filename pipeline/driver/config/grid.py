"""From the command line to the checked settings of each job, with Hydra composing them."""

import copy
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from pipeline.core.cache import digest
from pipeline.core.errors import UserError, did_you_mean, how_to_install
from pipeline.core.redaction import redact, redact_tree
from pipeline.core.settings import Settings, flatten
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.naming import job_names
from pipeline.core.settings.parsing import parse_settings, parse_tracking
from pipeline.core.settings.rules import check_each_key_has_an_effect, check_paths
from pipeline.core.settings.schema import JOB_KEYS, USER_KEYS
from pipeline.core.settings.sections import TrackingSettings
from pipeline.core.settings.values import DEFAULTS, not_affecting, values_in_effect, without_idle_keys, written
from pipeline.driver.config import overrides as words
from pipeline.driver.config.presets import override_for
from pipeline.driver.config.source import start_hydra, yaml_files

# A large grid takes a while to compose, and says so about every two seconds.
JOBS_PER_LINE = 100


@dataclass(frozen=True)
class JobSpec:
    """One job as the command line specifies it: the overrides that give it, and its checked settings."""

    overrides: tuple[str, ...]
    settings: Settings
    # These are the variables that hydra.job.env_set gives the job.
    environment: tuple[tuple[str, str], ...] = ()
    # The name says what tells the job from the others of its grid.
    name: str = ""

    @property
    def launcher(self) -> dict[str, str]:
        """The overrides that say where it is to run."""
        pairs = (word.lstrip("+").partition("=") for word in self.overrides)
        return {key: value for key, _, value in pairs if key.startswith(("hydra.launcher.", "hydra/launcher"))}


@dataclass(frozen=True)
class Grid:
    """All the jobs of one command line, without duplicates, and where they are logged."""

    sweep: str
    multirun: bool
    specs: list[JobSpec]
    tracking: TrackingSettings


class Composer:
    """Composes the built-in config and the user's folder with overrides, under one new sweep id."""

    def __init__(self, config_name: str = "config", config_folder: Path | None = None) -> None:
        self.config_name = config_name
        self.config_folder = config_folder
        # The random part keeps apart two sweeps that start in the same second.
        self.sweep = sweep = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.hydra = start_hydra(config_folder)
        OmegaConf.register_new_resolver("sweep_id", lambda: sweep, replace=True)
        parser = OverridesParser.create(self.hydra.config_loader)
        self.parse = cache(lambda word: words.parse(word, parser))
        self._base = cache(self._compose_base)
        self._files_in_group = cache(self.hydra.config_loader.get_group_options)

    def grid(self, arguments: Sequence[str], multirun: bool, say: Callable[[str], None] | None = None) -> Grid:
        """Expand the command line into checked jobs. Raises UserError for the first wrong setting."""
        specs: list[JobSpec] = []
        trackings = set()
        with hydra_errors():
            lines = words.expand(self.parse(word) for word in arguments if word != "preset=null")
            for line in lines:
                base, _ = self._base(self._structural(line))
                multirun = multirun or base.hydra.mode == RunMode.MULTIRUN or bool(base.get("cells"))
                for full_line in self._with_listed_jobs(line, base):
                    spec, tracking = self._spec(full_line)
                    specs.append(spec)
                    trackings.add(tracking)
                    if say and len(specs) % JOBS_PER_LINE == 0:
                        say(f"Checked the settings of {len(specs):,} jobs")
                    words.check_size(len(specs))
        if not multirun and len(lines) > 1:
            swept = next(word for word in arguments if self.parse(word).is_sweep_override())
            raise UserError(f"{swept} lists several values. Add -m to sweep them: python -m pipeline -m {swept}")
        if len(trackings) > 1:
            raise UserError("A sweep goes to one store and one experiment. Give tracking.* one value each.")
        if len({spec.settings.resume for spec in specs}) > 1:
            raise UserError("resume applies to a whole sweep. Give it one value.")
        check_each_key_has_an_effect([spec.settings for spec in specs])
        return Grid(self.sweep, multirun, _named(_without_duplicates(specs)), trackings.pop())

    def first_overrides(self, arguments: Sequence[str]) -> list[str]:
        """Return the overrides of the first job, unchecked, as Hydra takes them."""
        line = words.expand(map(self.parse, arguments))[0]
        return list(dict.fromkeys([*self._structural(line), *line]))

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the whole config for these overrides, unchecked, with Hydra's own part."""
        return self.hydra.config_loader.load_configuration(self.config_name, list(overrides), RunMode.RUN)

    def job_config(self, overrides: Sequence[str]) -> DictConfig:
        """Return what `compose` would, from a config that the jobs share. Composing takes longer than a small job."""
        structural = self._structural(overrides)
        config = copy.deepcopy(self._base(structural)[0])
        of_the_task = [self.parse(word) for word in overrides if not self.parse(word).is_hydra_override()]
        for override in of_the_task:
            if override.input_line not in structural:
                _set_value(override, config)
        naming = config.hydra.job.config.override_dirname
        named = sorted(str(one.input_line) for one in of_the_task if one.key_or_group not in naming.exclude_keys)
        with read_write(config.hydra):
            config.hydra.overrides.task = [override.input_line for override in of_the_task]
            config.hydra.job.override_dirname = naming.item_sep.join(named).replace("=", naming.kv_sep)
        return config

    def _with_listed_jobs(self, line: tuple[str, ...], base: DictConfig) -> Iterator[tuple[str, ...]]:
        """Yield the line once for each job that the config lists, in `cells` or for Hydra's sweeper. The line wins."""
        if not base.hydra.sweeper._target_.endswith(".BasicSweeper"):
            raise UserError("Only Hydra's basic sweeper is supported. Drop hydra/sweeper and list the values.")
        listed = plain(base).get("cells") or [{}]
        if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
            raise UserError("cells must be a list of mappings, such as `- {prune: 0.6, batch_size: '1,8'}`.")
        for entry in listed:
            values = {**(base.hydra.sweeper.params or {}), **flatten(entry)}
            own = [override_for(key, value) for key, value in values.items()]
            yield from words.expand(map(self.parse, [*own, *line]))

    def _structural(self, line: Sequence[str]) -> tuple[str, ...]:
        """Return the overrides that Hydra must compose: all but those that only give an existing key a value."""
        overrides = [self.parse(word) for word in line]
        structural = [str(override.input_line) for override in overrides if not self._only_sets_a_value(override)]
        return (*self._own_stage_files(overrides), *structural)

    def _only_sets_a_value(self, override: Override) -> bool:
        changes_the_keys = override.is_add() or override.is_force_add() or override.is_delete()
        if changes_the_keys or override.package is not None or override.is_hydra_override():
            return False
        return isinstance(override.value(), dict) or not self._files_in_group(override.key_or_group)

    def _own_stage_files(self, overrides: Sequence[Override]) -> list[str]:
        """Return overrides that bring in stage/NAME.yaml for each of the user's stages that `stages` names."""
        values: dict[str, Any] = {override.key_or_group: override.value() for override in overrides}
        if self.config_folder is None or "stage" in values or not isinstance(values.get("stages"), list):
            return []
        names = [file.stem for file in yaml_files(self.config_folder / "stage")]
        listed = [name for name in names if name in values["stages"] and name not in Settings.stages]
        return [f"+stage@stage.{name}={name}" for name in listed]

    def _compose_base(self, structural: tuple[str, ...]) -> tuple[DictConfig, DictConfig]:
        """Return the whole config, and the job's part of it. This takes a tenth of a second, so jobs share it."""
        whole = self.compose(structural)
        own = copy.deepcopy(whole)
        with open_dict(own):
            del own["hydra"]
            own.pop("cells", None)
        return whole, own

    def _spec(self, line: tuple[str, ...]) -> tuple[JobSpec, TrackingSettings]:
        """Return the checked job that one line of overrides gives, and where it is to be logged."""
        structural = self._structural(line)
        whole, own = self._base(structural)
        config = copy.deepcopy(own)
        values = tuple(word for word in line if word not in structural)
        for word in values:
            _set_value(self.parse(word), config)
        HydraConfig.instance().set_config(whole)
        tree = plain(config, resolve=True)
        tracking = parse_tracking(tree.pop("tracking", {}))
        for name in tree:
            if name in JOB_KEYS and JOB_KEYS[name].is_internal:
                raise UserError(f"There is no key {name}. Remove it.")
        settings = replace(
            parse_settings(tree),
            preset=whole.hydra.runtime.choices.get("preset"),
            start_folder=str(Path.cwd()),
            config_folder=str(self.config_folder) if self.config_folder else None,
        )
        check_paths(settings)
        environment = tuple(plain(whole.hydra.job.env_set).items())
        return JobSpec((*structural, *values), settings, environment), tracking


def _without_duplicates(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Return the first of each set of jobs that would do the same work, as unpruned jobs of two methods would."""
    distinct: dict[str, JobSpec] = {}
    for spec in specs:
        hydra_overrides = [word for word in spec.overrides if word.lstrip("+").startswith("hydra")]
        distinct.setdefault(digest(values_in_effect(spec.settings.plain()), hydra_overrides), spec)
    return list(distinct.values())


def _named(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Return the jobs with their names, and with each key that has no effect on a job at its default."""
    all_values = []
    for spec in specs:
        given = not_affecting(DEFAULTS | flatten(redact_tree(spec.settings.plain())), Affects.NOTHING)
        values = {name: written(value) for name, value in given.items()}
        if len(specs) > 1:
            values |= {name.removeprefix("hydra.launcher."): value for name, value in spec.launcher.items()}
        all_values.append(values)
    return [
        replace(spec, name=name, settings=without_idle_keys(spec.settings))
        for spec, name in zip(specs, job_names(all_values), strict=True)
    ]


def plain(config: DictConfig, resolve: bool = False) -> dict[str, Any]:
    """Return the config as dicts and lists. Resolving it also refuses missing values."""
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve))


def _set_value(override: Override, config: DictConfig) -> None:
    """Set the override's value in the config. Raises UserError, with a hint, if there is no such key."""
    key = override.key_or_group
    try:
        OmegaConf.update(config, key, override.value(), merge=True)
    except (ConfigAttributeError, ConfigKeyError) as error:
        if key.startswith("model_args"):
            raise UserError(f"{key} is new, so Hydra needs a + before it: +{override.input_line}") from error
        if OmegaConf.select(config, key) is not None:  # A mapping was given, and one of its own keys is wrong.
            raise
        known = list(dict.fromkeys([*USER_KEYS, *flatten(plain(config))]))
        in_a_section = [name for name in known if name.endswith(f".{key}")]
        hint = f" Did you mean {in_a_section[0]}?" if in_a_section else did_you_mean(key, known)
        raise UserError(f"There is no key {key}.{hint or ' --help lists the keys.'}") from error


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Turn what Hydra and OmegaConf raise into a UserError that names the fix."""
    try:
        yield
    except MissingConfigException as error:
        if "submitit" in (error.missing_cfg_file or "") and find_spec("submitit") is None:
            raise UserError(f"Slurm needs its launcher. {how_to_install('slurm')}") from None
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise UserError(f"There is no config {error.missing_cfg_file}. Check its name and --config-dir.") from None
        choices = f" Choose from {', '.join(error.options)}."
        raise UserError(f"There is no {group}={option}.{did_you_mean(option, error.options) or choices}") from None
    except (HydraException, OmegaConfBaseException, ValueError, RecursionError) as error:
        text = re.sub(r"\s*\n\s*", ". ", str(error).strip().split("\n\n")[0]).replace("..", ".")
        raise UserError(f"The settings cannot be composed. {redact(text)}") from None
