"""Writes docs/performance.md and its charts from the recorded results."""

from pathlib import Path

from benchmarks.harness import chart, store
from benchmarks.harness.results import format_seconds, grouped, summarise

DOCS = Path(__file__).parents[2] / "docs"
INTRODUCTION = """\
# Performance

A ratio is the fastest peer's time over Lanewise's, from one run on the same threads: above 1, Lanewise is
faster. "Limit" is the share of this machine's arithmetic or memory limit, as `lanewise bench` measures it;
data that a cache holds can pass 100%. The figures come from a shared virtual machine, whose memory
bandwidth at 2 threads can nearly double from one minute to the next: trust the ratio before the limit.
[The harness](../benchmarks/README.md) writes this page; `make benchmark` installs the peers and runs it.
"""


def rewrite():
    (DOCS / "charts").mkdir(parents=True, exist_ok=True)
    sections = [_section(record) for record in store.load_all()]
    (DOCS / "performance.md").write_text("\n".join([INTRODUCTION, *sections]), encoding="utf-8")


def _section(record):
    scores = summarise(record.results)
    command = f"python -m benchmarks {record.suite} {record.options}".strip()
    if record.options:
        parts = [f"### {record.suite.capitalize()}, `{record.options}`"]
    else:
        parts = [f"## {record.suite.capitalize()}", record.description]
    parts.append(f"`{command} --record` on {record.hardware}; {record.libraries}.")
    if scores and not record.options:
        chart.draw(scores).save_svg(DOCS / "charts" / f"{record.suite}.svg")
        parts.append(f"![Ratios to the fastest peer](charts/{record.suite}.svg)")
    if scores:
        parts.append(_table(scores, lambda s: s.group, "Group", ["geometric mean", "minimum"], _score_cells))
    cases = _table(
        record.results, lambda r: f"{r.group}: {r.case}", "Case", ["time", "ratio", "limit"], _result_cells
    )
    parts.append(f"<details><summary>Every case</summary>\n\n{cases}\n\n</details>")
    return "\n\n".join(parts) + "\n"


def _score_cells(score):
    return [f"{score.mean:.2f}×", f"{score.worst.ratio:.2f}× {score.worst.case}"]


def _result_cells(result):
    return [
        format_seconds(result.seconds),
        f"{result.ratio:.2f}× {result.peer}" if result.peer else "",
        f"{result.share_of_limit:.0%}" if result.share_of_limit else "",
    ]


def _table(entries, label, title, columns, cells):
    """A row for each label, with `columns` repeated for each thread count."""
    counts = sorted({entry.threads for entry in entries})
    header = [title]
    for count in counts:
        header += [f"{count} thread{'s' * (count > 1)}: {columns[0]}", *columns[1:]]
    rows = [header, ["---"] * len(header)]
    for name, members in grouped(entries, label).items():
        filled = {member.threads: cells(member) for member in members}
        rows.append([name, *(cell for count in counts for cell in filled.get(count, [""] * len(columns)))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
