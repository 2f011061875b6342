"""Where a model's files are: in a folder, or at one commit on Hugging Face's hub."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, one_line

# The hub is asked once and for this long, so that a model that is not there is not retried for minutes.
ANSWER_WITHIN_S = 10
# These model_args say where files come from. The others change the config, or go to the model's constructor.
FETCH_ARGUMENTS = ("revision", "trust_remote_code", "token", "subfolder")
# A model of transformers, of PEFT or of sentence-transformers has one of these files.
_MODEL_FILES = ("config.json", "adapter_config.json", "modules.json")


@dataclass(frozen=True)
class Source:
    """A folder or a name on the hub, with the options with which `from_pretrained` fetches it."""

    name: str
    options: dict[str, Any]

    @property
    def commit(self) -> str | None:
        """The commit on the hub, or None for a folder."""
        return self.options.get("revision")

    @property
    def trusts_its_code(self) -> bool:
        """Whether code that comes with the model may run."""
        return bool(self.options["trust_remote_code"])

    def file(self, name: str) -> Path | None:
        """Return the local path of one of the model's files, downloading it if need be, or None if there is none."""
        from transformers.utils import cached_file

        fetching = {key: value for key, value in self.options.items() if key != "trust_remote_code"}
        with suppress(OSError):
            if found := cached_file(self.name, name, **fetching):
                return Path(found)
        return None

    @property
    def folder(self) -> Path:
        """The folder of the files, which for the hub holds those that have been downloaded."""
        return next(file.parent for file in map(self.file, _MODEL_FILES) if file)

    def file_names(self) -> list[str]:
        """Return the names of the files at the model's top level. For the hub they are asked for, if it answers."""
        import huggingface_hub as hub

        names = {file.name for file in self.folder.iterdir() if file.is_file()}
        if self.commit and not self.options["local_files_only"]:
            with suppress(Exception):
                about = hub.model_info(
                    self.name, revision=self.commit, token=self.options.get("token"), timeout=ANSWER_WITHIN_S
                )
                top = Path(self.options.get("subfolder", ""))
                names.update(Path(file.rfilename).name for file in about.siblings if Path(file.rfilename).parent == top)
        return sorted(names)


def find_source(name: str, folder: Path, model_args: Mapping[str, Any]) -> Source:
    """Return the folder if it exists, or else the hub's model of that name. Raise UserError if neither is a model."""
    given = {key: model_args[key] for key in FETCH_ARGUMENTS if key in model_args}
    options: dict[str, Any] = {"trust_remote_code": False} | given
    if not isinstance(options["trust_remote_code"], bool):
        raise UserError("model_args.trust_remote_code must be true or false.")
    if not folder.exists():
        commit, is_offline = commit_of(name, options)
        return Source(name, options | {"revision": commit, "local_files_only": is_offline})
    if not any(Path(folder, str(options.get("subfolder", "")), file).is_file() for file in _MODEL_FILES):
        raise UserError(f"model=hf/{name}: {folder} has no config.json. Give a folder that save_pretrained wrote.")
    if "revision" in options:
        raise UserError(f"model=hf/{name} is a folder, which has no revisions. Drop model_args.revision.")
    return Source(str(folder), options)


def commit_of(name: str, options: Mapping[str, Any]) -> tuple[str, bool]:
    """Return the commit that the revision stands for, and whether it came from the local cache and not the hub."""
    import huggingface_hub as hub

    revision = str(options["revision"]) if "revision" in options else None
    token = options.get("token")
    files = [Path(str(options.get("subfolder", "")), file).as_posix() for file in _MODEL_FILES]
    for file in files:
        try:
            url = hub.hf_hub_url(name, file, revision=revision)
            commit = hub.get_hf_file_metadata(url, token=token, timeout=ANSWER_WITHIN_S).commit_hash
            # Only a download by the revision's name records its commit, which loading offline will need.
            hub.hf_hub_download(name, file, revision=revision, token=token)
            return str(commit), False
        except hub.errors.HFValidationError:
            raise UserError(f"model=hf/{name} is neither a folder nor a name on the hub. Check the path.") from None
        except Exception as error:
            failure = error
            if _status_of(error) != 404:
                break
    for file in files:
        cached = hub.try_to_load_from_cache(name, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached).parents[file.count("/")].name, True
    if _status_of(failure) in (401, 403, 404):
        wanted = f"at revision {revision} " if revision else ""
        raise UserError(
            f"model=hf/{name}: there is no such folder, and the hub has no such transformers model {wanted}that "
            "you may read. Check the name; for a private or gated model, set HF_TOKEN."
        )
    raise UserError(
        f"model=hf/{name}: there is no such folder, and the hub cannot be reached ({one_line(failure)}). "
        "Fetch the model elsewhere, and give its folder as hf/FOLDER."
    )


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
