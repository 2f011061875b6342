"""Which of the user's files went into a model: modules, wherever they were imported from, and files that it read."""

import builtins
import io
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.core import temporarily
from pipeline.core.cache import digest, file_digest
from pipeline.core.project import Project
from pipeline.models.code import forget_folders, modules_of_folders

# A larger file is known by the model's behaviour and weights alone.
MAX_READ_MB = 16
_INSTALLED: tuple[str | Path, ...] = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    Path(__file__).parents[1],
)
_NOT_THE_USERS = tuple(Path(folder).resolve() for folder in _INSTALLED)
# The user's modules that were imported from outside the model's folder.
_outside: set[str] = set()


@dataclass
class Sources:
    """The user's files that went into a model. `watching_sources` fills them in when its block ends."""

    files: set[Path] = field(default_factory=set)

    @property
    def digest(self) -> str:
        """A hash of the files' content alone, so that a project can be moved."""
        return digest(sorted(file_digest(file) for file in self.files if file.is_file()))


@contextmanager
def watching_sources(project: Project) -> Iterator[Sources]:
    """Note the user's modules that are imported meanwhile, and the files near them that Python opens for reading."""
    sources = Sources()
    modules_before = set(sys.modules)
    opened: set[Path] = set()
    real_open = io.open

    def noting_open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if isinstance(file, str | os.PathLike) and not set(mode) & set("wax+"):
            opened.add(Path(file).resolve())
        return real_open(file, mode, *args, **options)

    with temporarily.attribute(builtins, "open", noting_open), temporarily.attribute(io, "open", noting_open):
        yield sources
    for name in set(sys.modules) - modules_before:
        if file := _own_file(sys.modules[name]):
            _outside.add(name)
            sources.files.add(file)
    for module in modules_of_folders():
        if file := _own_file(module):
            sources.files.add(file)
    near = {Path(project.start_folder).resolve(), *(file.parent for file in sources.files)}
    for file in filter(_is_the_users, opened):
        with suppress(OSError):
            is_near = any(map(file.is_relative_to, near)) and not file.is_relative_to(project.cache.root.resolve())
            if is_near and file.suffix not in (".py", ".pyc") and 0 < file.stat().st_size < MAX_READ_MB * 1e6:
                sources.files.add(file)


def forget_imports() -> None:
    """Forget the user's modules, so that the next model imports them anew and is hashed as in a process of its own."""
    forget_folders()
    while _outside:
        sys.modules.pop(_outside.pop(), None)


def _own_file(module: object) -> Path | None:
    """Return the module's source file if it is one of the user's, and otherwise None."""
    name = getattr(module, "__dict__", {}).get("__file__")
    is_source = isinstance(name, str) and name.endswith(".py") and Path(name).is_absolute()
    # torch writes some modules of its own into a temporary folder.
    is_generated = str(getattr(module, "__dict__", {}).get("__name__")).startswith("_remote_module")
    if not is_source or is_generated:
        return None
    file = Path(str(name)).resolve()
    return file if _is_the_users(file) else None


def _is_the_users(file: Path) -> bool:
    """Return whether the file lies outside the standard library, the installed packages and this package."""
    return not any(map(file.is_relative_to, _NOT_THE_USERS)) and "site-packages" not in file.parts
