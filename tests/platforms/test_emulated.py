"""The tour on emulated processors. `make test-emulated` sets QEMU up and runs this."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support.tour import integer_digests

import lanewise as lw

TESTS = Path(__file__).parents[1]
EMULATORS = TESTS.parent / "build" / "emulators"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def assert_tour(python, cpu, isas, stops=""):
    """The processor has just these sets, and the last gives this machine's integers, bit for bit."""
    assert EMULATORS.is_dir(), "run `make test-emulated`, which sets QEMU up"
    path = os.pathsep.join(map(str, [TESTS, Path(lw.__file__).parents[1]]))
    environment = os.environ | {"QEMU_CPU": cpu, "PYTHONPATH": path, "LANEWISE_ISA": isas[-1]}
    report = json.loads(subprocess.check_output([*python, "-m", "support.tour", stops], env=environment))
    assert report["digests"] == integer_digests(stops) != {}
    return report["available"]


@pytest.mark.parametrize(
    ("cpu", "isas"), [("cortex-a53", ["portable", "neon"]), ("max", ["portable", "neon", "neondot"])]
)
def test_arm(cpu, isas):
    assert assert_tour([EMULATORS / "arm-python"], cpu, isas) == isas


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates this machine's own Python")
@pytest.mark.parametrize(
    ("cpu", "isas"),
    [
        ("Nehalem", ["portable"]),
        ("SandyBridge", ["portable", "avx"]),
        ("Haswell", ["portable", "avx", "avx2"]),
    ],
)
def test_x86(cpu, isas):
    if isas[-1] in lw.info().available_isas:
        with lw.Context(isa=isas[-1]):
            integer_digests("")  # fills the disk cache, as LLVM is ten times slower under QEMU
    assert assert_tour([EMULATORS / "qemu/usr/bin/qemu-x86_64-static", sys.executable], cpu, isas) == isas
