"""Where Hydra finds YAML, and reading it as people save it."""

from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.plugins.config_source import ConfigLoadError, ConfigResult
from omegaconf import OmegaConf
from yaml import YAMLError

from pipeline.errors import UserError
from pipeline.files import read_text

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ inside the package; a clone has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


class UserConfigSource(FileConfigSource):
    """Hydra's own source misses a `# @package` line that follows a BOM, and says nothing."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        if not file.is_file():
            raise ConfigLoadError(f"Config not found : {file}")
        text = read_text(file)
        try:
            config = OmegaConf.create(text)
        except YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
            raise UserError(
                f"{file} is not valid YAML: {problem}. Correct line {mark.line + 1 if mark else 1}."
            ) from None
        header = self._get_header_dict(text)
        group = Path(config_path).parent.name
        if header["package"] is None and group == "preset":
            header["package"] = "_global_"
        if header["package"] is None and group == "stage" and "_target_" in config:
            header["package"] = f"stage.{file.stem}"
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)


def search_path(config_folder: Path | None) -> ConfigSearchPath:
    """The built-in config, and then the folder of `--config-dir`."""
    path = create_config_search_path(f"file://{CONF}")
    if config_folder is not None:
        if not config_folder.is_dir():
            raise UserError(f"--config-dir {config_folder} is not a folder. Give the folder that holds your YAML.")
        SourcesRegistry.instance().register(UserConfigSource)
        path.prepend("command-line", f"user://{config_folder}", SearchPathQuery(provider="schema"))
    return path
