"""The regressors that `paper.families` in params.yaml adds to the paper's pool."""

import hashlib
import importlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from regime.errors import InputError
from regime.paper.families.added import AddedFamily
from regime.paper.families.pools import check_names
from regime.pipeline.params import Recipe, checked
from regime.pipeline.project import Project

# The project's folder of modules. The `paper` stage depends on it, so an edit there reruns it.
_PACKAGE = "families"


def added_families(project: Project) -> list[AddedFamily]:
    """Build each family that params.yaml adds, with the fingerprint by which its fits are cached."""
    recipes = project.params.paper.families
    check_names(list(recipes))
    folder = project.root / _PACKAGE
    families = []
    with _importable(folder):
        for name, recipe in recipes.items():
            libraries: dict[str, str] = {}
            regressor = _build(recipe, f"paper.families.{name}", libraries)
            fingerprint = _fingerprint(recipe, libraries, folder)
            families.append(AddedFamily.of(name, regressor, fingerprint))
    return families


def _build(recipe: Recipe, where: str, libraries: dict[str, str]) -> Any:
    """Call what a recipe names. `libraries` gains the version of each package that it is from."""

    def argument(value: Any) -> Any:
        if isinstance(value, Mapping) and "estimator" in value:
            return _build(checked(Recipe, value, where), where, libraries)
        if isinstance(value, Mapping):
            return {key: argument(part) for key, part in value.items()}
        if isinstance(value, list):
            return [argument(part) for part in value]
        return value

    make = _imported(recipe.estimator, where)
    package = recipe.estimator.partition(".")[0]
    libraries[package] = str(getattr(sys.modules[package], "__version__", ""))
    arguments = {key: argument(value) for key, value in recipe.params.items()}
    try:
        return make(**arguments)
    except Exception as error:  # a researcher's code may raise anything
        raise InputError(
            f"params.yaml: {where}: {recipe.estimator} failed ({type(error).__name__}: {error})"
        ) from error


def _imported(dotted_name: str, where: str) -> Any:
    """Import a class or a function. `where` is the parameter that names it, for errors."""
    module_name, _, attribute = dotted_name.rpartition(".")
    if not module_name:
        raise InputError(
            f"params.yaml: {where}: name {attribute!r} with its module, "
            "as in sklearn.neighbors.KNeighborsRegressor"
        )
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"params.yaml: {where}: there is no module {error.name}. Install it; or keep a module of "
            f"your own as {_PACKAGE}/NAME.py, and name it {_PACKAGE}.NAME.{attribute}"
        ) from error
    except Exception as error:  # a researcher's code may raise anything
        raise InputError(
            f"params.yaml: {where}: importing {module_name} failed ({type(error).__name__}: {error})"
        ) from error
    if not hasattr(module, attribute):
        raise InputError(f"params.yaml: {where}: {module_name} has no {attribute}")
    return getattr(module, attribute)


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """Make the folder a package for the length of the block, with its code pickled by value.

    So a worker needs no copy of the project. The project's root stays off the path, because DVC
    would miss an edit to a module there.
    """
    spec = importlib.util.spec_from_file_location(
        _PACKAGE, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules[_PACKAGE] = package
    cloudpickle.register_pickle_by_value(package)
    # Python takes bytecode for current after an edit of the same size within the same second.
    wrote_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        if (folder / "__init__.py").exists():
            spec.loader.exec_module(package)
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        cloudpickle.unregister_pickle_by_value(package)
        for name in list(sys.modules):
            if name.partition(".")[0] == _PACKAGE:
                del sys.modules[name]


def _fingerprint(recipe: Recipe, libraries: Mapping[str, str], folder: Path) -> str:
    """Hash the recipe, its libraries' versions, and the project's modules if it names one."""
    files = {}
    if _PACKAGE in libraries:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                name = path.relative_to(folder).as_posix()
                files[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    described = json.dumps([recipe.model_dump(), libraries, files], default=str)
    return hashlib.sha256(described.encode()).hexdigest()
