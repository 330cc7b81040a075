"""python -m benchmarks SUITE: time Lanewise beside its peers."""

import argparse
import os
import pkgutil
import sys
from pathlib import Path

# Libraries read these when they load, so they are set before anything imports NumPy.
PEERS_HELD_TO = {
    "avx2": {
        "ATEN_CPU_CAPABILITY": "avx2",
        "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
    }
}
# 2**24 cycles outlast any gap between two timed calls; the default only makes settling slow.
OPENBLAS_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "24"}


def parse_arguments():
    folder = str(Path(__file__).parent)
    suites = [m.name for m in pkgutil.iter_modules([folder]) if not m.ispkg and not m.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suite", choices=[*suites, "all", "page"], help="'page' rewrites the docs from the stored results")
    add("--only", metavar="PATTERN", default="", help="a regular expression, searched in 'group/case'")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--isa", choices=list(PEERS_HELD_TO), help="hold both sides to this instruction set")
    add("--shapes", choices=["first", "second"], default="first", help="the second list is never tuned on")
    add("--verbose", action="store_true", help="print every contestant's time")
    exclusive = parser.add_mutually_exclusive_group()
    exclusive.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    exclusive.add_argument("--record", action="store_true", help="store the results and rewrite the docs")
    arguments = parser.parse_args()
    return arguments, {"all": suites, "page": []}.get(arguments.suite, [arguments.suite])


def main():
    arguments, suites = parse_arguments()
    os.environ.update(OPENBLAS_SPIN | PEERS_HELD_TO.get(arguments.isa, {}))
    from benchmarks.harness import Settings, page, runner, store

    settings = Settings(
        only=arguments.only,
        threads=tuple(arguments.threads),
        isa=arguments.isa,
        shapes=arguments.shapes,
        quick=arguments.quick,
        verbose=arguments.verbose,
    )
    timed = 0
    for suite in suites:
        results = runner.run_suite(suite, settings)
        timed += len(results)
        if arguments.record and results:
            store.save(suite, settings, results)
    if suites and not timed:
        sys.exit(f"no case matches --only {arguments.only!r} --shapes {arguments.shapes}")
    if arguments.record or not suites:
        page.rewrite()


if __name__ == "__main__":
    main()
