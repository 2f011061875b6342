"""Importing users' own code, named as `package.module:callable` or `file.py:callable`.

Two versions of a project may be measured in one process, with modules of the same name. So the
modules of a user's folder are in `sys.modules` only while that folder is active.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeline.core.errors import UserError, did_you_mean, one_line
from pipeline.core.project import Project


@dataclass(eq=False)
class CodeFolder:
    """The folders that a piece of the user's code imports from, and the modules it has imported."""

    roots: tuple[Path, ...]
    # An installed package of this name is hidden while the folder is active.
    package: str | None = None
    modules: dict[str, ModuleType] = field(default_factory=dict)
    _depth: int = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the folder's roots on `sys.path` and its modules in `sys.modules`, for the length of the block."""
        if self._depth:
            yield
            return
        namesakes = [name for name in sys.modules if name.partition(".")[0] == self.package] if self.package else []
        shadowed = {name: sys.modules.pop(name) for name in [*self.modules, *namesakes] if name in sys.modules}
        sys.modules.update(self.modules)
        path_before = list(sys.path)
        last_module_before = next(reversed(sys.modules))
        sys.path[:0] = map(str, self.roots)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            has_imported = next(reversed(sys.modules)) != last_module_before
            if has_imported:
                self.modules |= {name: module for name, module in list(sys.modules.items()) if self._owns(name, module)}
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(shadowed)
            # Keep what the user's code added to the path, for its later imports.
            added = [entry for entry in sys.path if entry not in path_before and Path(entry) not in self.roots]
            by_libraries = [entry for entry in added if "site-packages" in Path(entry).parts]
            self.roots += tuple(Path(entry) for entry in added if entry not in by_libraries)
            sys.path[:] = [*path_before, *by_libraries]

    def _owns(self, name: str, module: ModuleType) -> bool:
        """Return whether the module comes from one of the roots. A virtual environment in a root does not count."""
        attributes = getattr(module, "__dict__", {})
        top = name.partition(".")[0]
        if top == "pipeline" or not attributes.get("__spec__"):
            return False
        places = [attributes.get("__file__"), *(attributes["__spec__"].submodule_search_locations or ())]
        homes = [str(root / top) for root in self.roots]
        for place in places:
            if not isinstance(place, str):
                continue
            if any(place in (home, f"{home}.py") or place.startswith(f"{home}{os.sep}") for home in homes):
                return True
        return False

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that calls this one with the folder active."""

        def while_active(*args: Any) -> Any:
            with self.active():
                return function(*args)

        return while_active

    def digest(self, user: object) -> str:
        """Return a hash of the source imported so far from this folder, and from the package that defines `user`."""
        top = getattr(user, "__module__", "").partition(".")[0]
        installed = {}
        if top not in _VERSIONED:
            installed = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == top}
        hasher = hashlib.sha256()
        for name, module in sorted((installed | self.modules).items()):
            file = module.__dict__.get("__file__")
            if file and Path(file).is_file():
                hasher.update(name.encode() + Path(file).read_bytes())
        return hasher.hexdigest()


# A result records the versions of these packages, so their source need not be hashed.
_VERSIONED = ("pipeline", "torch", "torchvision", "timm", "transformers")
_folders: dict[tuple[tuple[Path, ...], str | None], CodeFolder] = {}


def _folder_for(roots: tuple[Path, ...], package: str | None) -> CodeFolder:
    """Return the one CodeFolder of these roots and this package, making it on first use."""
    return _folders.setdefault((roots, package), CodeFolder(roots, package))


def modules_of_folders() -> list[ModuleType]:
    """Return every module that has been imported from a user's folder so far."""
    return [module for folder in _folders.values() for module in folder.modules.values()]


def forget_folders() -> None:
    """Forget every folder, so that its modules are imported anew from now on."""
    _folders.clear()


def start_folder_code(project: Project) -> CodeFolder:
    """Return the CodeFolder for code that is named by module. It imports from the starting and config folders."""
    roots = (project.start_folder, project.config_folder)
    return _folder_for(tuple(Path(root).resolve() for root in roots if root), None)


def code_digest(key: str, spec: str, project: Project) -> str:
    """Return a hash of the user's source that the callable of `key=spec` has imported so far."""
    function, folder = load_callable(key, spec, project)
    return folder.digest(function)


def load_callable(key: str, spec: str, project: Project) -> tuple[Callable[..., Any], CodeFolder]:
    """Return the callable that `key=spec` names, and its folder. Call it only while that folder is active."""
    where, _, name = spec.rpartition(":" if ":" in spec else ".")
    if not where or not name or spec.endswith(".py"):
        raise UserError(f"{key}={spec} names no callable. Write file.py:callable or package.module:callable.")
    if where.endswith(".py"):
        file = project.path(where).resolve()
        if not file.is_file():
            raise UserError(f"{key}={spec}: there is no file {file}. Paths start from the folder you run in.")
        folder, module_name = _folder_and_module_name(file)
    else:
        file = None
        module_name = where
        folder = start_folder_code(project)
    try:
        with folder.active():
            module = _import_file(module_name, file, folder) if file else importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UserError(f"{key}={spec}: there is no module {error.name}. Install it, or check the name.") from error
    except Exception as error:
        raise UserError(f"{key}={spec}: importing {where} raised {one_line(error)}") from error
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UserError(f"{key}={spec}: {where} has no {name}.{did_you_mean(name, dir(module))}") from None
    if not callable(found):
        raise UserError(f"{key}={spec} is a {type(found).__name__}. Name a function or a class.")
    return found, folder


def _folder_and_module_name(file: Path) -> tuple[CodeFolder, str]:
    """Return the folder that the file is imported from, and its module's name.

    A file in a package is imported as part of that package, so that its relative imports work.
    """
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    parts = file.relative_to(root).with_suffix("").parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    package = parts[0] if len(parts) > 1 and parts[0] != "pipeline" else None
    return _folder_for(tuple(dict.fromkeys((root, file.parent))), package), name


def _import_file(name: str, file: Path, folder: CodeFolder) -> ModuleType:
    """Import the file under this name, or under a private name if that is not possible, and return its module."""
    if "." not in file.stem:
        module = importlib.import_module(name)
        if module.__dict__.get("__file__") == str(file):
            return module
    # Its name is taken (code.py, types.py) or cannot be imported (net.v2.py).
    name = f"_own_{hashlib.sha256(file.name.encode()).hexdigest()[:8]}"
    if name not in folder.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        folder.modules[name] = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(folder.modules[name])
    return folder.modules[name]
