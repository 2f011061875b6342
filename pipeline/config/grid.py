"""From the command line to checked cells, with Hydra composing each."""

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

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.config import overrides as words
from pipeline.config.presets import override_for
from pipeline.config.source import search_path, yaml_files
from pipeline.errors import UserError, did_you_mean, how_to_install
from pipeline.redaction import redact
from pipeline.settings import Settings, flatten
from pipeline.settings.parsing import parse_settings, parse_tracking
from pipeline.settings.rules import check_grid, check_paths
from pipeline.settings.schema import DRIVER_KEYS, HALF_PRECISIONS
from pipeline.settings.sections import TrackingSettings

# A large grid takes a while to compose, and says so about every two seconds.
CELLS_PER_LINE = 100


@dataclass(frozen=True)
class Cell:
    """One combination of a sweep: the overrides that give it, and its checked settings."""

    overrides: tuple[str, ...]
    settings: Settings
    environment: tuple[tuple[str, str], ...] = ()  # from hydra.job.env_set

    @property
    def launcher(self) -> dict[str, str]:
        """The overrides that say where it is to run."""
        pairs = (word.lstrip("+").partition("=") for word in self.overrides)
        return {key: value for key, _, value in pairs if key.startswith(("hydra.launcher.", "hydra/launcher"))}


@dataclass(frozen=True)
class Grid:
    """All the cells of one command line, without duplicates, and where they are logged."""

    sweep: str
    multirun: bool
    cells: list[Cell]
    tracking: TrackingSettings


class Composer:
    """Composes the built-in config and the user's folder with overrides, under one new sweep id."""

    def __init__(self, config_name: str = "config", config_folder: Path | None = None) -> None:
        self.config_name = config_name
        self.config_folder = config_folder
        # The random part keeps apart two sweeps that start in the same second.
        self.sweep = sweep = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        version.setbase("1.3")
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("pipeline", search_path(config_folder))
        OmegaConf.register_new_resolver("sweep_id", lambda: sweep, replace=True)
        self._loader = cast(ConfigLoaderImpl, self.hydra.config_loader)
        parser = OverridesParser.create(self._loader)
        self.parse = cache(lambda word: words.parse(word, parser))
        self._base = cache(self._compose_base)
        self._is_group = cache(self._loader.repository.group_exists)

    def grid(self, arguments: Sequence[str], multirun: bool, say: Callable[[str], None] | None = None) -> Grid:
        """Expand the command line into checked cells. Raises UserError for the first wrong setting."""
        with hydra_errors():
            typed = words.expand(self.parse(word) for word in arguments if word != "preset=null")
            cells: dict[str, Cell] = {}
            trackings = set()
            for line in typed:
                base = self._base(self._structural(line))[0]
                multirun = multirun or base.hydra.mode == RunMode.MULTIRUN or bool(base.get("cells"))
                for full in self._with_listed_cells(line, base):
                    cell, tracking = self._cell(full)
                    launcher = [word for word in full if word.lstrip("+").startswith("hydra")]
                    cells.setdefault(repr((_without_idle_keys(cell.settings), launcher)), cell)
                    trackings.add(tracking)
                    if say and len(cells) % CELLS_PER_LINE == 0:
                        say(f"Checked the settings of {len(cells):,} jobs")
                words.check_size(len(cells))
        if not multirun and len(typed) > 1:
            swept = next(word for word in arguments if self.parse(word).is_sweep_override())
            raise UserError(f"{swept} lists several values. Add -m to sweep them: python -m pipeline -m {swept}")
        if len(trackings) > 1:
            raise UserError("A sweep goes to one store and one experiment. Give tracking.* one value each.")
        if len({cell.settings.resume for cell in cells.values()}) > 1:
            raise UserError("resume applies to a whole sweep. Give it one value.")
        check_grid([cell.settings for cell in cells.values()])
        kept = [replace(cell, settings=_without_idle_options(cell.settings)) for cell in cells.values()]
        return Grid(self.sweep, multirun, kept, trackings.pop())

    def first_cell(self, arguments: Sequence[str]) -> list[str]:
        """The overrides of the first cell, unchecked, as Hydra takes them."""
        line = words.expand(map(self.parse, arguments))[0]
        return list(dict.fromkeys([*self._structural(line), *line]))

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """The whole config for these overrides, Hydra's own part included, unchecked."""
        return self.hydra.compose_config(self.config_name, list(overrides), RunMode.RUN)

    def _with_listed_cells(self, line: tuple[str, ...], base: DictConfig) -> Iterator[tuple[str, ...]]:
        """A config may sweep, by `cells` or Hydra's sweeper. What the command line says wins."""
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
        """The overrides that change which files are composed, or Hydra's own settings."""
        overrides = [self.parse(word) for word in line]
        chosen = [str(o.input_line) for o in overrides if o.is_hydra_override() or self._chooses_a_file(o)]
        # Naming a stage is enough to bring in its stage/NAME.yaml.
        named: list[Any] = [o.value() for o in overrides if o.key_or_group == "stages" and isinstance(o.value(), list)]
        own_files = yaml_files(self.config_folder / "stage") if self.config_folder else []
        for name in (file.stem for file in own_files if named and file.stem in named[-1]):
            if name not in Settings.stages and not any(o.key_or_group == "stage" for o in overrides):
                chosen.append(f"+stage@stage.{name}={name}")
        return tuple(chosen)

    def _chooses_a_file(self, override: Override) -> bool:
        return self._is_group(override.key_or_group) and not isinstance(override.value(), dict)

    def _compose_base(self, structural: tuple[str, ...]) -> tuple[DictConfig, DictConfig]:
        """Composing takes a tenth of a second, so cells that differ only in values share it."""
        whole = self.compose(structural)
        own = copy.deepcopy(whole)
        with open_dict(own):
            del own["hydra"]
            own.pop("cells", None)
        return whole, own

    def _cell(self, line: tuple[str, ...]) -> tuple[Cell, TrackingSettings]:
        structural = self._structural(line)
        whole, own = self._base(structural)
        config = copy.deepcopy(own)
        values = tuple(word for word in line if word not in structural)
        for word in values:
            _apply(self.parse(word), config)
        HydraConfig.instance().set_config(whole)
        tree = plain(config, resolve=True)
        tracking = parse_tracking(tree.pop("tracking", {}))
        if reserved := set(DRIVER_KEYS) & set(tree):
            raise UserError(f"There is no key {reserved.pop()}. Remove it.")
        settings = replace(
            parse_settings(tree),
            preset=whole.hydra.runtime.choices.get("preset"),
            start_folder=str(Path.cwd()),
            config_folder=str(self.config_folder) if self.config_folder else None,
        )
        check_paths(settings)
        return Cell((*structural, *values), settings, tuple(plain(whole.hydra.job.env_set).items())), tracking


def _without_idle_options(settings: Settings) -> Settings:
    """So that no job is named for an option of PyTorch's that it does not use."""
    autocast = settings.autocast and settings.precision in HALF_PRECISIONS
    mode = settings.compile_mode if settings.runtime == "compile" else Settings.compile_mode
    return replace(settings, autocast=autocast, compile_mode=mode)


def _without_idle_keys(settings: Settings) -> Settings:
    """Without int8 the kinds of quantisation are one cell, without a server so are the rates, and so on."""
    settings = _without_idle_options(settings)
    if settings.precision != "int8":
        settings = replace(settings, quantization="static", int8=Settings.int8)
    return settings if settings.scenario == "server" else replace(settings, rate=None, latency_limit_ms=None)


def plain(config: DictConfig, resolve: bool = False) -> dict[str, Any]:
    """The config as dicts and lists. Resolving it also refuses missing values."""
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve))


def _apply(override: Override, config: DictConfig) -> None:
    key = override.key_or_group
    try:
        ConfigLoaderImpl._apply_overrides_to_config([override], config)
    except HydraException as error:
        known = flatten(plain(config))
        if key in known or override.is_delete() or override.is_add():
            raise
        if key.startswith("model_args"):
            raise UserError(f"{key} is new, so Hydra needs a + before it: +{override.input_line}") from error
        nested = [name for name in known if name.endswith(f".{key}")]
        hint = f" Did you mean {nested[0]}?" if nested else did_you_mean(key, [*known, "preset", "measure"])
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
