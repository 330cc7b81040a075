"""Runs a script as it is, with the simulator answering its imports of `numba.cuda`."""

import importlib
import linecache
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from lanewise.sim import cuda, libdevice, numba, random, types

_CUDA_MODULES = {
    "numba.cuda": cuda,
    "numba.cuda.types": types,
    "numba.cuda.cg": cuda.cg,
    "numba.cuda.libdevice": libdevice,
    "numba.cuda.random": random,
}


@contextmanager
def standing_in_for_numba() -> Iterator[None]:
    """An installed Numba keeps its CPU compiler; only its `cuda` is replaced."""
    modules: dict[str, Any] = dict(_CUDA_MODULES)
    try:
        package = importlib.import_module("numba")
    except ImportError:
        package = numba
        modules |= {"numba": numba, "numba.types": types, "numba.core": numba.core}
        modules |= {f"numba.core.{name}": part for name, part in vars(numba.core).items()}
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    own_cuda = vars(package).get("cuda")
    sys.modules.update(modules)
    vars(package)["cuda"] = cuda
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)
        if own_cuda is None:
            del vars(package)["cuda"]
        else:
            vars(package)["cuda"] = own_cuda


def run_script(path: Path, arguments: Sequence[str] = (), name: str = "__main__") -> dict[str, Any]:
    """Returns the script's globals."""
    linecache.checkcache()  # findings quote the script, which may have changed since an earlier run
    search_path = [str(path.resolve().parent), *sys.path]
    with standing_in_for_numba(), patch.multiple(sys, argv=[str(path), *arguments], path=search_path):
        return runpy.run_path(str(path), run_name=name)
