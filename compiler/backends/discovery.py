"""Finds backends: the systolic one, those in the user's folders, and installed ones."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from systolab.compiler.backends.backend import Backend
from systolab.compiler.backends.hook_errors import user_crash
from systolab.compiler.backends.host import host_backend
from systolab.compiler.errors import InputError, SystolabError
from systolab.compiler.pipeline.module import HOST, SYSTOLIC
from systolab.compiler.systolic.backend import systolic_backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINTS = "systolab.backends"


def load_backends(specs: Iterable[str | Path | Backend] = ()) -> list[Backend]:
    """Each path, installed name or object; then the systolic backend, unless one extends it."""
    backends = [spec if isinstance(spec, Backend) else _load(str(spec)) for spec in specs]
    if all(backend.name != SYSTOLIC for backend in backends):
        backends.append(systolic_backend())
    return backends


def installed_backends() -> list[str]:
    """The names that `--backend` takes. Their code does not run until they are named."""
    return sorted(_installed().names)


def _installed() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINTS)


def backend_named(backends: Sequence[Backend], name: str) -> Backend:
    for backend in backends:
        if backend.name == name:
            return backend
    if name == HOST:
        return host_backend()
    raise InputError(f"the program needs the backend {name}; give it with --backend")


def _load(spec: str) -> Backend:
    try:
        make = _factory(spec)
        backend = make() if callable(make) else None
    except SystolabError:
        raise
    except Exception as error:
        cause = user_crash(error) if not isinstance(error, SyntaxError) else None
        raise InputError(f"the backend {spec} cannot be loaded: {cause or error}") from error
    if not isinstance(backend, Backend):
        raise InputError(f"{spec} must define a function backend() that returns a Backend")
    return backend


def _factory(spec: str) -> Callable[[], object] | None:
    installed, path = _installed(), Path(spec)
    if spec in installed.names:
        return installed[spec].load()  # type: ignore[no-any-return]
    if not spec or not path.exists():
        names = ", ".join(installed_backends()) or "none"
        raise InputError(
            f"the backend {spec} is no folder or file, and is not installed ({names} is)"
        )
    return getattr(_import(_source(path)), "backend", None)


def _source(path: Path) -> Path:
    """A file, a package, or the one package in a project's folder."""
    if path.is_file() and path.suffix == ".py":
        return path
    for pattern in ("__init__.py", "*/__init__.py", "src/*/__init__.py"):
        found = [file for file in path.glob(pattern) if file.parent.name != "tests"]
        if len(found) == 1:
            return found[0]
    raise InputError(f"the backend {path} must be a .py file, or a folder with one Python package")


def _import(source: Path) -> ModuleType:
    """Imports it under a name of its own, so that it can neither hide nor be hidden by another."""
    name = "backend_" + hashlib.sha256(bytes(source.resolve())).hexdigest()[:12]
    for stale in [key for key in sys.modules if key.partition(".")[0] == name]:
        del sys.modules[stale]
    spec = importlib.util.spec_from_file_location(name, source.resolve())
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
