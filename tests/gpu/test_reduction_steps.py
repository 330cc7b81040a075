import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "reduction_steps.py"


@pytest.mark.parametrize(
    ("warp_size", "barriers"), [(32, [7, 7, 7, 7, 2, 1, 1]), (64, [7, 7, 7, 7, 1, 1, 1])]
)
def test_each_step_sums_right_and_shows_its_cost(tmp_path, monkeypatch, capsys, warp_size, barriers):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path), "--warp-size", str(warp_size)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    rows = [list(map(int, line.split()[-3:])) for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert [row[0] for row in rows] == barriers
    assert [row[1] > 0 for row in rows] == [False, True, False, False, False, False, False]
    assert {row[2] for row in rows} == {512 * 511 // 2}
    assert [ElementTree.parse(file).getroot().tag[-3:] for file in tmp_path.iterdir()] == ["svg"] * 7
