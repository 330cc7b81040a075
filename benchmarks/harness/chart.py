"""A suite's chart: a row for each group, a dot for each case, on a logarithmic axis of ratios."""

import math

import drawsvg

from benchmarks.harness.results import grouped

WIDTH, LABEL_WIDTH, MEAN_WIDTH, ROW_HEIGHT, TOP = 760, 230, 70, 26, 52
WIN, LOSS, INK, GRID = "#1b7f5c", "#c8442c", "#222", "#ddd"


def draw(scores):
    rows = [max(members, key=lambda s: s.threads) for members in grouped(scores, lambda s: s.group).values()]
    powers = [math.log2(result.ratio) for score in rows for result in score.results]
    low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bottom = TOP + ROW_HEIGHT * len(rows)

    def x_of(ratio):
        return round(
            LABEL_WIDTH + (math.log2(ratio) - low) / (high - low) * (WIDTH - LABEL_WIDTH - MEAN_WIDTH)
        )

    chart = drawsvg.Drawing(WIDTH, bottom + 10, font_family="sans-serif")
    chart.append(drawsvg.Rectangle(0, 0, WIDTH, bottom + 10, fill="white"))
    title = "Speed over the fastest peer. Dots are cases; the bar and the figure are their geometric mean."
    chart.append(drawsvg.Text(title, 13, 10, 20, fill=INK))
    for power in range(low, high + 1):
        x = x_of(2.0**power)
        chart.append(drawsvg.Line(x, TOP, x, bottom, stroke=GRID if power else INK))
        chart.append(drawsvg.Text(f"{2.0**power:g}×", 12, x, TOP - 6, text_anchor="middle", fill=INK))
    for place, score in enumerate(rows):
        y = TOP + ROW_HEIGHT * place + ROW_HEIGHT // 2
        label = f"{score.group}, {score.threads} thread{'s' * (score.threads > 1)}"
        chart.append(drawsvg.Text(label, 12, LABEL_WIDTH - 10, y + 4, text_anchor="end", fill=INK))
        for result in score.results:
            colour = WIN if result.ratio >= 1 else LOSS
            chart.append(drawsvg.Circle(x_of(result.ratio), y, 4, fill=colour, fill_opacity=0.6))
        chart.append(drawsvg.Rectangle(x_of(score.mean) - 1, y - 9, 3, 18, fill=INK))
        chart.append(drawsvg.Text(f"{score.mean:.2f}×", 12, WIDTH - 10, y + 4, text_anchor="end", fill=INK))
    return chart
