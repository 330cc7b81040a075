"""The command's options and its table."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from lanewise.runtime import current_settings

if TYPE_CHECKING:
    from lanewise.cli.bench.measure import Measurement


def bench(
    only: Annotated[str, typer.Option(help="Run only the rows whose name contains this.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as data.")] = False,
) -> None:
    """Check each operator, and time it beside NumPy and this machine's measured limits."""
    from rich.console import Console
    from rich.progress import Progress

    from lanewise.cli.bench.limits import all_limits
    from lanewise.cli.bench.measure import all_rows, measure

    rows = [row for row in all_rows() if only.casefold() in row.name.casefold()]
    if not rows:
        raise ValueError(f"--only is {only!r}, which is in none of: {'; '.join(r.name for r in all_rows())}")
    settings, terminal, measurements = current_settings(), Console(stderr=True), []
    # The bar is drawn between rows only: a thread that refreshed it would take a core from the timing.
    with Progress(
        console=terminal, auto_refresh=False, transient=True, disable=not terminal.is_terminal
    ) as bar:
        progress = bar.add_task("this machine's limits", total=len(rows) + 1)
        limits = all_limits()
        for row in rows:
            bar.update(progress, description=f"{row.name:<48}", advance=1, refresh=True)
            measurements.append(measure(row))
    if as_json:
        facts = {"isa": settings.isa.name, "threads": settings.threads, "limits_per_second": limits}
        print(json.dumps(facts | {"rows": [asdict(measurement) for measurement in measurements]}))
    else:
        _print_table(limits, measurements)
    raise typer.Exit(0 if all(measurement.correct for measurement in measurements) else 1)


def _print_table(limits: dict[str, float], measurements: "list[Measurement]") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    settings, console = current_settings(), Console(highlight=False, markup=False)
    console.print(
        f"{settings.isa.name} on {settings.threads} thread{'s' * (settings.threads > 1)}. Measured limits: "
        f"{limits['float32_ops'] / 1e9:,.0f} GFLOP/s float32, {limits['int8_ops'] / 1e9:,.0f} GOP/s int8, "
        f"{limits['read_bytes'] / 1e9:.1f} GB/s read from memory."
    )
    figures = (Column(title, justify="right") for title in ("Lanewise", "NumPy", "speed-up", "of limit"))
    table = Table("", *figures, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for found in measurements:
        if found.correct:
            times = (f"{seconds * 1e3:,.3f} ms" for seconds in (found.seconds, found.numpy_seconds))
            share = f"{found.share_of_limit:.0%}" if found.share_of_limit else ""
            table.add_row(found.name, *times, f"{found.numpy_seconds / found.seconds:,.1f}×", share)
        else:
            table.add_row(found.name, "WRONG", style="bold red")
    console.print(table)
    right = sum(found.correct for found in measurements)
    console.print(f"{right} of {len(measurements)} results agree with NumPy's.")
