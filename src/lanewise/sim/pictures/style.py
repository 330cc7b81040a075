"""Colours and text."""

import math
from typing import Any, NamedTuple

import drawsvg

INK, MUTED, FAINT, RULE, PANEL, PAPER = "#1c2333", "#5b6578", "#9aa3b2", "#d5dae3", "#f6f7fa", "#ffffff"
SEVERITY = {"error": "#d21f3c", "warning": "#b86e00", "note": "#3567b8"}
SANS = "Inter, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"
MONO = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


class Colour(NamedTuple):
    line: str
    fill: str


OTHER_THREADS = Colour("#8791a3", "#e3e7ee")


def _oklch(lightness: float, chroma: float, degrees: float) -> str:
    a, b = chroma * math.cos(math.radians(degrees)), chroma * math.sin(math.radians(degrees))
    cones = [
        (lightness + p * a + q * b) ** 3
        for p, q in ((0.3963, 0.2158), (-0.1056, -0.0639), (-0.0895, -1.2915))
    ]
    weights = (4.0767, -3.3077, 0.2310), (-1.2684, 2.6098, -0.3413), (-0.0042, -0.7034, 1.7076)
    linear = [min(1.0, max(0.0, sum(w * cone for w, cone in zip(row, cones)))) for row in weights]
    encoded = [12.92 * x if x < 0.0031308 else 1.055 * x ** (1 / 2.4) - 0.055 for x in linear]
    return "#" + "".join(f"{round(255 * x):02x}" for x in encoded)


def thread_colours(threads: list[int]) -> dict[int, Colour]:
    """Evenly spaced hues of equal weight, from purple to orange. Red is left for faults."""
    hues = [335 - 285 * rank / max(len(threads) - 1, 1) for rank in range(len(threads))]
    hues = hues if len(threads) > 1 else [255]
    return {t: Colour(_oklch(0.6, 0.16, hue), _oklch(0.93, 0.055, hue)) for t, hue in zip(threads, hues)}


def shortened(words: str, length: int) -> str:
    return words if len(words) <= length else words[: length - 1] + "…"


def text(words: str, size: float, x: float, y: float, fill: str = INK, **attributes: Any) -> Any:
    """drawsvg escapes markup; control characters, which XML forbids, become spaces."""
    printable = "".join(character if character.isprintable() else " " for character in words)
    return drawsvg.Text(printable, size, round(x, 1), round(y, 1), fill=fill, **attributes)
