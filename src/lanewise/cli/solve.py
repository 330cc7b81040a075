"""`lanewise solve`: its options. The work is in `solve_job`, which is slow to import."""

from pathlib import Path
from typing import Annotated

import typer


def solve(
    matrix: Annotated[Path, typer.Argument(help="A Matrix Market (.mtx, .gz, .bz2) or SciPy .npz file.")],
    rhs: Annotated[Path | None, typer.Option(help="The right-hand side b. By default A @ ones.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write x as Matrix Market, if it converges.")
    ] = None,
    parts: Annotated[Path | None, typer.Option(help="A file from lanewise partition --output.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the convergence and a rank's pattern (.png, .svg, .pdf).")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, cg or gmres.")] = "auto",
    preconditioner: Annotated[str, typer.Option(help="jacobi, ilu or none.")] = "jacobi",
    rtol: Annotated[float, typer.Option(help="Stop when the residual is this fraction of b.")] = 1e-8,
    atol: Annotated[float, typer.Option(help="Or when its norm is this small.")] = 0.0,
    maxiter: Annotated[int | None, typer.Option(help="The most steps. By default ten a row.")] = None,
    restart: Annotated[int, typer.Option(help="Steps in a GMRES cycle.")] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as data.")] = False,
) -> None:
    """Solve a sparse system A x = b, on threads or, under mpiexec, across ranks."""
    from lanewise.cli.solve_job import Files, run

    options = {
        "method": method,
        "preconditioner": None if preconditioner == "none" else preconditioner,
        "rtol": rtol,
        "atol": atol,
        "maxiter": maxiter,
        "restart": restart,
    }
    raise typer.Exit(run(Files(matrix, rhs, parts, output, plot), options, as_json=as_json))
