"""Where Hydra finds YAML, and reading it as people save it."""

import re
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml
from hydra import initialize_config_dir
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pipeline.core.errors import UserError, one_line
from pipeline.core.settings.schema import USER_KEYS, nested
from pipeline.core.text_files import read_text
from pipeline.driver.config.overrides import MAX_DEPTH
from pipeline.driver.config.presets import as_hydra_config

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has conf/ inside the package; a clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
# A YAML file may hold this many values, with its aliases expanded, since OmegaConf is slow over more.
MAX_VALUES = 20_000


class UserConfigSource(ConfigSource):
    """The folder of `--config-dir`. Hydra's own source misses a `# @package` line after a BOM, and says nothing."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def _file(self, config_path: str) -> Path | None:
        wanted = Path(self.path, re.sub(r"\.ya?ml$", "", config_path))
        return next((file for file in yaml_files(wanted.parent) if file.stem == wanted.name), None)

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        if file is None:
            raise ConfigLoadError(f"Config not found : {Path(self.path, config_path)}")
        text = read_text(file)
        config: Any = parsed_yaml(text, file)
        header = self._get_header_dict(text)
        group = Path(config_path).parent.name
        if header["package"] is None and group == "preset":
            header["package"] = "_global_"
        if header["package"] == "_global_" and group == "preset":
            config = OmegaConf.create(as_hydra_config(cast(dict[str, Any], OmegaConf.to_container(config))))
        if header["package"] is None and group == "stage" and "_target_" in config:
            header["package"] = f"stage.{file.stem}"
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        folder = Path(self.path, config_path)
        names: set[str] = set()
        if results_filter != ObjectType.GROUP:
            names.update(file.stem for file in yaml_files(folder))
        if results_filter != ObjectType.CONFIG:
            names.update(path.name for path in folder.iterdir() if path.is_dir() and path.name != "__pycache__")
        return sorted(names)


class UserFolderPlugin(SearchPathPlugin):
    """Puts the folder of `--config-dir` on the search path. Hydra makes its plug-ins without arguments."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.append("command-line", f"user://{self.folder}")


def yaml_files(folder: Path) -> list[Path]:
    """Return the folder's files that end in .yaml or .yml, in any letter case, sorted."""
    return sorted(file for file in folder.glob("*") if file.suffix.lower() in (".yaml", ".yml") and file.is_file())


def parsed_yaml(text: str, file: Path) -> DictConfig:
    """Return the file's text as a config. Raises UserError unless it is valid YAML that maps keys to values."""
    try:
        _check_limits(text, file)
        config = OmegaConf.create(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", error)
        raise UserError(f"{file} is not valid YAML: {problem}. Correct line {mark.line + 1 if mark else 1}.") from None
    except OmegaConfBaseException as error:
        raise UserError(f"{file} has a key or a value that cannot be used ({one_line(error)}). Correct it.") from None
    except (AssertionError, OSError):  # This is how OmegaConf refuses a lone number.
        config = None
    if not isinstance(config, DictConfig):
        raise UserError(f"{file} must map keys to values, such as `batch_size: 8`. Put a list of cells under `cells:`.")
    return config


def _check_limits(text: str, file: Path) -> None:
    """Raise UserError if the YAML is too large or too deep once its aliases are expanded.

    This comes before OmegaConf reads the text, since that can take minutes over what aliases expand to.
    """
    open_collections: list[tuple[str | None, int]] = []
    size_by_anchor: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(text):
        count += size_by_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            size_by_anchor[anchor] = count - start
        if count > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise UserError(
                f"{file} is past the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep. Make it smaller."
            )


def start_hydra(config_folder: Path | None) -> Any:
    """Return a new Hydra that finds the keys' defaults, the built-in config, and then the folder of `--config-dir`."""
    if config_folder is not None and not config_folder.is_dir():
        raise UserError(f"--config-dir {config_folder} is not a folder. Give the folder that holds your YAML.")
    # The defaults list of config.yaml sets these two, by choosing files.
    defaults = {name: key.default for name, key in USER_KEYS.items() if name not in ("measure", "preset")}
    ConfigStore.instance().store("pipeline_keys", nested(defaults), provider="pipeline")
    UserFolderPlugin.folder = config_folder
    for plugin in (UserConfigSource, UserFolderPlugin):
        Plugins.instance().register(plugin)
    GlobalHydra.instance().clear()
    initialize_config_dir(str(CONF), job_name="pipeline", version_base="1.3")
    return GlobalHydra.instance().hydra
