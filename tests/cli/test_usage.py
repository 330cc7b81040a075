import sys

import pytest

from lanewise.cli.main import main


def exit_status(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["lanewise", *arguments])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code or 0


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["benhc"], "benhc"),
        (["info", "--jsno"], "--jsno"),
        (["solve"], "matrix"),
        (["partition", "a.mtx", "-n", "x"], "--count"),
    ],
)
def test_a_mistyped_command_gets_one_line(monkeypatch, capsys, arguments, named):
    assert exit_status(monkeypatch, *arguments) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1 and named in printed.err.lower()


def test_no_command_lists_the_commands(monkeypatch, capsys):
    assert exit_status(monkeypatch) == 0
    assert "partition" in capsys.readouterr().out
