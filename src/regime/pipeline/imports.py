"""The files of Regime that a module uses: all that it imports, at any depth, and their data."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
# Each study uses a few of the built-in prompts, and is given a fingerprint of those.
_PROMPTS = PACKAGE / "generation" / "defaults"


def files_used_by(module: str) -> set[Path]:
    """Return the module's file and all that it reaches. An import inside a function counts too."""
    files: set[Path] = set()
    waiting = set(_files_of(module))
    while waiting:
        path = waiting.pop()
        files.add(path)
        if path.suffix == ".py":
            waiting |= _used_directly(path) - files
    return files


def _files_of(module: str) -> Iterator[Path]:
    """Yield the files that importing a name runs: its packages', and its own if it is a module."""
    top, *parts = module.split(".")
    if top != PACKAGE.name:
        return
    for depth in range(len(parts) + 1):
        path = PACKAGE.joinpath(*parts[:depth])
        if (path / "__init__.py").exists():
            yield path / "__init__.py"
        elif path.with_suffix(".py").name in _names_in(path.parent):
            yield path.with_suffix(".py")


@cache
def _names_in(folder: Path) -> set[str]:
    """Return a folder's names as they are spelt, since some file systems ignore case."""
    return {path.name for path in folder.glob("*")}


@cache
def _used_directly(path: Path) -> frozenset[Path]:
    """Return the files that one module imports, and the data that it names."""
    source = path.read_text(encoding="utf-8")
    package = path.parent.relative_to(PACKAGE.parent).parts
    modules = _imported(ast.parse(source).body, package)
    files = [file for module in modules for file in _files_of(module)]
    return frozenset([*files, *_data_named(source, path.parent)])


def _imported(
    statements: list[ast.AST] | list[ast.stmt], package: tuple[str, ...]
) -> Iterator[str]:
    """Yield the dotted name of all that these statements import when they run."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join(filter(None, [*above, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _imported(node.orelse, package)
        elif not isinstance(node, ast.expr):
            yield from _imported(list(ast.iter_child_nodes(node)), package)


def _data_named(source: str, folder: Path) -> Iterator[Path]:
    """Yield the data beside a module that it names in quotes, or loads through Jinja."""
    for name in _names_in(folder):
        path = folder / name
        is_named = f'"{name}"' in source or (name == "templates" and "PackageLoader" in source)
        if not is_named or path == _PROMPTS or path.suffix == ".py" or name == "__pycache__":
            continue
        if path.is_file():
            yield path
        elif not (path / "__init__.py").exists() and path != PACKAGE / "template":
            yield from (file for file in path.rglob("*") if file.is_file())
