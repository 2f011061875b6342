"""Where Hydra finds YAML, and reading it as people save it."""

import re
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from pipeline.config.overrides import MAX_DEPTH
from pipeline.config.presets import as_hydra_config
from pipeline.errors import UserError
from pipeline.files import read_text

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ inside the package; a clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
MAX_VALUES = 20_000


class UserConfigSource(FileConfigSource):
    """Hydra's own source misses a `# @package` line that follows a BOM, and says nothing."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def _file(self, config_path: str) -> Path | None:
        wanted = Path(self.path, re.sub(r"\.ya?ml$", "", config_path))
        return next((file for file in yaml_files(wanted.parent) if file.stem == wanted.name), None)

    def load_config(self, config_path: str) -> ConfigResult:
        if (file := self._file(config_path)) is None:
            raise ConfigLoadError(f"Config not found : {Path(self.path, config_path)}")
        text = read_text(file)
        config: Any = _parsed(text, file)
        header = self._get_header_dict(text)
        group = Path(config_path).parent.name
        if header["package"] is None and group == "preset":
            header["package"] = "_global_"
        if header["package"] == "_global_" and group == "preset":
            config = OmegaConf.create(as_hydra_config(cast(dict[str, Any], OmegaConf.to_container(config))))
        if header["package"] is None and group == "stage" and "_target_" in config:
            header["package"] = f"stage.{file.stem}"
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)


def yaml_files(folder: Path) -> list[Path]:
    """Those named .yaml or .yml, in any letter case."""
    return sorted(file for file in folder.glob("*") if file.suffix.lower() in (".yaml", ".yml") and file.is_file())


def _parsed(text: str, file: Path) -> DictConfig:
    try:
        _check_limits(text, file)
        config = OmegaConf.create(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise UserError(f"{file} is not valid YAML: {problem}. Correct line {mark.line + 1 if mark else 1}.") from None
    except (AssertionError, OSError):  # how OmegaConf refuses a lone number
        config = None
    if not isinstance(config, DictConfig):
        raise UserError(f"{file} must map keys to values, such as `batch_size: 8`. Put a list of cells under `cells:`.")
    return config


def _check_limits(text: str, file: Path) -> None:
    """Before OmegaConf sees it, which takes minutes over what aliases can expand to."""
    open_sizes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(text):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_sizes.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_sizes.pop()
            sizes[anchor] = count - start
        if count > MAX_VALUES or len(open_sizes) > MAX_DEPTH:
            raise UserError(
                f"{file} is past the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep. Make it smaller."
            )


def search_path(config_folder: Path | None) -> ConfigSearchPath:
    """The built-in config, and then the folder of `--config-dir`."""
    path = create_config_search_path(f"file://{CONF}")
    if config_folder is not None:
        if not config_folder.is_dir():
            raise UserError(f"--config-dir {config_folder} is not a folder. Give the folder that holds your YAML.")
        SourcesRegistry.instance().register(UserConfigSource)
        path.prepend("command-line", f"user://{config_folder}", SearchPathQuery(provider="schema"))
    return path
