"""Copying no more of the user's code than their transform needs. The rest of a file may hold anything, even a key."""

import ast
import dis
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType

from pipeline.core.project import Project
from pipeline.export.privacy import without_secrets
from pipeline.models.code import load_callable

_READS_OF_A_MODULE = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")


@dataclass(frozen=True)
class CopiedCode:
    """Where the transform is among the copies, and what those hold and import."""

    module: str
    name: str
    # Each says which names of which file were copied.
    parts: tuple[str, ...]
    packages: tuple[str, ...]


def copy_needed_code(spec: str, project: Project, target: Path) -> CopiedCode:
    """Write the statements that the callable of `data.transform=spec` depends on, without comments, into a folder."""
    where, _, name = spec.rpartition(":" if ":" in spec else ".")
    modules = load_callable("data.transform", spec, project)[1].modules
    files = {module: Path(file) for module, loaded in modules.items() if (file := vars(loaded).get("__file__"))}
    if where.endswith(".py"):
        where = next(module for module, file in files.items() if file == project.path(where).resolve())
    slicer = _Slicer({module: file for module, file in files.items() if file.suffix == ".py"})
    slicer.need(where, {name.partition(".")[0]})
    target.mkdir()
    parts = []
    for module, statements in slicer.kept().items():
        place = target.joinpath(*module.split("."))
        place = place / "__init__.py" if files[module].stem == "__init__" else place.with_name(f"{place.name}.py")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text("".join(f"{ast.unparse(without_secrets(one))}\n" for one in statements), encoding="utf-8")
        own = [one for one in statements if not isinstance(one, ast.Import | ast.ImportFrom)]
        if names := dict.fromkeys(name for one in own for name in sorted(_names_bound(one))):
            parts.append(f"{', '.join(names)} of {files[module].name}")
    by_module = metadata.packages_distributions()
    packages = [by_module[top][0] for top in sorted(slicer.libraries - sys.stdlib_module_names) if top in by_module]
    return CopiedCode(where, name, tuple(parts), tuple(packages))


class _Slicer:
    """Follows names from module to module, and keeps the top-level statements that define or change them."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._bodies = {module: list(_statements_of(file)) for module, file in files.items()}
        self._names: dict[str, set[str]] = defaultdict(set)
        self._kept: dict[str, set[ast.stmt]] = defaultdict(set)
        self.libraries: set[str] = set()

    def kept(self) -> dict[str, list[ast.stmt]]:
        """Return the statements that are needed of each module, in their order."""
        return {module: [one for one in self._bodies[module] if one in kept] for module, kept in self._kept.items()}

    def need(self, module: str, names: set[str]) -> None:
        """Keep all that these names of the module depend on."""
        if module not in self._bodies:
            if not any(own.startswith(f"{module}.") for own in self._bodies):
                self.libraries.add(module.partition(".")[0])
            return
        kept = self._kept[module]
        if names <= self._names[module]:
            return
        self._names[module] |= names
        body = self._bodies[module]
        imported = {name for one in body if isinstance(one, ast.Import | ast.ImportFrom) for name in _names_bound(one)}
        for statement in body:
            is_wanted = (_names_bound(statement) | (_names_changed(statement) - imported)) & {*self._names[module], "*"}
            if is_wanted or getattr(statement, "module", None) == "__future__":
                kept.add(statement)
        used = [node for statement in kept for node in ast.walk(statement)]
        self.need(module, {name for statement in list(kept) for name in _names_read(statement)})
        attributes = {node.attr for node in used if isinstance(node, ast.Attribute)}
        for node in used:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.need(alias.name, attributes)
            elif isinstance(node, ast.ImportFrom):
                package = module if self._files[module].stem == "__init__" else module.rpartition(".")[0]
                source = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self.need(source, set(self._names[module]) if alias.name == "*" else {alias.name})
                    if f"{source}.{alias.name}" in self._bodies:
                        self.need(f"{source}.{alias.name}", attributes)


def _statements_of(file: Path) -> Iterator[ast.stmt]:
    """Yield a module's top-level statements, with one import for each name and without its `__main__` block."""
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        elif not (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)):
            yield statement


def _names_read(statement: ast.stmt) -> Iterator[str]:
    """Yield the module's names that a statement reads. The compiler tells them from a function's own variables."""
    blocks = [compile(ast.unparse(statement), "<copy>", "exec", dont_inherit=True)]
    while blocks:
        block = blocks.pop()
        blocks += [constant for constant in block.co_consts if isinstance(constant, CodeType)]
        yield from (step.argval for step in dis.get_instructions(block) if step.opname in _READS_OF_A_MODULE)


def _names_bound(node: ast.AST) -> set[str]:
    """Return the module's names that a statement defines."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return set().union(*map(_names_bound, ast.iter_child_nodes(node)))


def _names_changed(node: ast.AST) -> set[str]:
    """Return the names whose objects a statement may change, as `steps.append(...)` or `config.size = 3` does."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return set()
    root: ast.AST | None = None
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        root = node.value.func
    elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if isinstance(root, ast.Name):
        return {root.id}
    return set().union(*map(_names_changed, ast.iter_child_nodes(node)))
