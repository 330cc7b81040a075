"""Installs as users make them. They fetch interpreters and wheels, so `make test-packaging` runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_import_loads_neither_scipy_nor_the_command_line_nor_llvm():
    loaded = run(sys.executable, "-c", "import lanewise, sys; print(*sys.modules)").split()
    heavy = {"scipy", "typer", "click", "rich", "drawsvg", "greenlet", "llvmlite", "numba", "mpi4py"}
    assert "lanewise" in loaded and not heavy & set(loaded)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    [wheel] = folder.iterdir()
    assert wheel.name.endswith("-py3-none-any.whl")
    return {"wheel": wheel, "git": f"git+{CHECKOUT.as_uri()}"}


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_a_clean_install_runs_the_bench(tmp_path, tmp_path_factory, sources, version, source):
    python = shutil.which(f"python{version}")
    assert python, f"put python{version} on the PATH"
    programs = tmp_path / "venv" / "bin"
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(python, "-m", "venv", "--without-pip", programs.parent, env=outside)
    # Wheels only, so that no dependency needs a compiler.
    install = ["install", "-q", "--no-compile", "--only-binary", ":all:", sources[source]]
    run(sys.executable, "-m", "pip", "--python", programs / "python", *install, env=outside)
    # Nothing is on the PATH but the install. All four share a kernel cache, which the first fills.
    clean = {"PATH": str(programs), "LANEWISE_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "kernels")}
    rows = json.loads(run(programs / "lanewise", "bench", "--json", cwd=tmp_path, env=clean))["rows"]
    assert rows and all(row["correct"] for row in rows)
