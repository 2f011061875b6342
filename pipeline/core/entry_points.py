"""Finding runtimes, pruning methods and tasks by name. Nothing is imported until one is loaded."""

import errno
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, metadata
from pathlib import Path
from traceback import walk_tb
from typing import Any

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError, did_you_mean, is_out_of_memory, one_line

# Each of these keys takes its values from one entry-point group.
GROUPS = {"runtime": "pipeline.runtimes", "prune_method": "pipeline.pruning", "task": "pipeline.tasks"}
# These pruning methods are one class, and can be joined by `+`.
STRUCTURES = ("feedforward", "heads", "layers")
_OWN_PACKAGE = "inference-pipeline"


@dataclass(frozen=True)
class Registered:
    """One value of `runtime`, `prune_method` or `task`."""

    key: str
    entry_point: metadata.EntryPoint
    # This is the package of a plug-in, or None for what is built in.
    package: str | None = None

    def load(self, base: type) -> Any:
        """Import and return the subclass of `base` that the entry point names. Raise UserError for a broken plug-in."""
        with self.blamed():
            found = self.entry_point.load()
            if not (isinstance(found, type) and issubclass(found, base)):
                raise TypeError(f"{self.entry_point.value} is no subclass of pipeline.plugins.{base.__name__}")
        return found

    @contextmanager
    def blamed(self, only_if_on_the_stack: bool = False) -> Iterator[None]:
        """Turn an error that a plug-in raises in the block into a UserError that names the plug-in.

        Where other code runs in the block too, set `only_if_on_the_stack`, so that the plug-in is blamed only if the
        error passed through its code. Errors of built-in code, a UserError, and a lack of memory or disk space all pass
        unchanged.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            modules = {
                frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_tb(error.__traceback__)
            }
            is_elsewhere = only_if_on_the_stack and self.entry_point.module.partition(".")[0] not in modules
            is_lack_of_room = is_out_of_memory(error) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if self.package is None or isinstance(error, UserError) or is_lack_of_room or is_elsewhere:
                raise
            raise UserError(
                f"The plug-in {self.key}={self.entry_point.name}, from the package {self.package}, is broken "
                f"({one_line(error)}). Mend or reinstall it, or choose another {self.key}."
            ) from error

    @cached_property
    def code_digest(self) -> str:
        """A hash of a plug-in's version and Python source. It is empty for what is built in."""
        if self.package is None:
            return ""
        with self.blamed():
            module = import_module(self.entry_point.module)
            top_package = import_module(self.entry_point.module.split(".")[0])
            folders = getattr(top_package, "__path__", ())
            sources = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
            if not sources:
                # A plug-in can be a single module, which has no folder of its own.
                sources = [Path(str(module.__file__))]
            hashes = [file_digest(file) for file in sources]
            return digest(self.entry_point.value, metadata.version(self.package), hashes)


def names(key: str) -> list[str]:
    """Return the values that the key can take in this installation, with the built-in ones first."""
    return list(dict.fromkeys(found.entry_point.name for found in (*built_in(key), *_plug_ins(key))))


def structures_in(prune_method: str) -> tuple[str, ...]:
    """Return the structures that a pruning method removes. It is empty for any other kind of method."""
    words = set(prune_method.split("+"))
    return tuple(kind for kind in STRUCTURES if kind in words) if words <= set(STRUCTURES) else ()


def find(key: str, name: str) -> Registered:
    """Return what `key=name` refers to. Raise UserError if nothing, or more than one package, offers that name.

    A built-in name cannot be taken over, and is found without looking at any plug-in.
    """
    if key == "prune_method" and structures_in(name):
        name = structures_in(name)[0]
    for list_registered in (built_in, _plug_ins):
        matches = {found.package: found for found in list_registered(key) if found.entry_point.name == name}
        if len(matches) > 1:
            raise UserError(f"The packages {' and '.join(map(str, matches))} each offer {key}={name}. Uninstall one.")
        if matches:
            return next(iter(matches.values()))
    if key == "prune_method" and "+" in name:
        raise UserError(f"prune_method={name} cannot be joined. Only {', '.join(STRUCTURES)} can.")
    hint = did_you_mean(name, names(key)) or " If it is a plug-in's, install that package."
    raise UserError(f"{key}={name} is not one of {', '.join(names(key))}.{hint}")


@cache
def built_in(key: str) -> list[Registered]:
    """Return this package's own entry points for the key.

    In a clone they are read from pyproject.toml, because the metadata that pip installed may be out of date.
    """
    package = Path(__file__).resolve().parents[1]
    group = GROUPS[key]
    # Only an installed wheel has conf/ inside the package.
    if (package / "conf").is_dir():
        points = list(metadata.distribution(_OWN_PACKAGE).entry_points.select(group=group))
    else:
        project = tomllib.loads((package.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        points = [metadata.EntryPoint(name, value, group) for name, value in project["entry-points"][group].items()]
    return [Registered(key, point) for point in points]


def _plug_ins(key: str) -> list[Registered]:
    """Return the entry points that other installed packages offer for the key."""
    found = []
    for package in metadata.distributions():
        # One package's damaged metadata must not hide the others.
        with suppress(ValueError, TypeError):
            found += [Registered(key, point, package.name) for point in package.entry_points.select(group=GROUPS[key])]
    return [plug_in for plug_in in found if plug_in.package != _OWN_PACKAGE]
