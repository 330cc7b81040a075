import numpy as np
import pytest

from lanewise.puzzles import Coord, CudaProblem, numba

TPB = 8


def dot_factory(cuda):
    def call(out, a, b, size) -> None:
        shared = cuda.shared.array(TPB, numba.float32)
        i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if i < size:
            shared[i] = a[i] * b[i]
        cuda.syncthreads()
        if i == 0:
            for j in range(size):
                out[0] += shared[j]

    return call


def problem(spec=np.dot, **options):
    inputs = [np.arange(8), np.arange(8)]
    return CudaProblem(
        "Dot", dot_factory, inputs, np.zeros(1), [8], Coord(1, 1), Coord(8, 1), spec, **options
    )


def test_show_then_check_twice(capsys):
    dot = problem()
    assert "Dot: 1 block of 8 threads" in dot.show(sparse=True)._repr_svg_()
    assert dot.out[0] == 0
    assert dot.check() and dot.check()
    assert dot.out[0] == 140
    assert capsys.readouterr().out.endswith("Passed Tests!\nPassed Tests!\n")


def test_mismatch_prints_both_and_does_not_raise(capsys):
    assert not problem(spec=lambda a, b: [141]).check()
    assert (
        capsys.readouterr().out == "Failed Tests.\nThe result is wrong.\nYours:\n[140.]\nExpected:\n[141]\n"
    )


def test_budget():
    assert not problem(budget={"global_writes": 1}).check()
    with pytest.raises(ValueError, match="global_reads"):
        problem(budget={"reads": 1})


def test_coord():
    assert Coord(2, 3).tuple() == (2, 3)
    assert list(Coord(2, 2).enumerate())[1:3] == [(1, Coord(1, 0)), (2, Coord(0, 1))]
