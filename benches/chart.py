"""Draws docs/speed.svg from the first table of docs/performance.md: python benches/chart.py"""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PANELS = ["timm's recipe", "DINO's ten views", "A random crop and a flip"]
LABELS_WIDTH, PANEL_WIDTH, TOP, ROW_HEIGHT = 210, 220, 62, 30


def read_ratios() -> dict[str, list[float]]:
    """Each loader's median ratio on each workload, or 0 where it has none."""
    table = re.search(r"^\| ---.*\n((?:\|.*\n)+)", (DOCS / "performance.md").read_text(), re.MULTILINE)
    assert table is not None
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table[1].splitlines()]
    return {
        name.replace("`", ""): [float(cell.partition(" ")[0] or 0) for cell in cells[: len(PANELS)]]
        for name, *cells in rows
    }


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def draw(ratios: dict[str, list[float]]) -> str:
    width, height = LABELS_WIDTH + PANEL_WIDTH * len(PANELS), TOP + ROW_HEIGHT * len(ratios) + 8
    units = [(PANEL_WIDTH - 50) / max(column) for column in zip(*ratios.values(), strict=True)]
    lefts = range(LABELS_WIDTH, width, PANEL_WIDTH)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 24, "Photos a second on two threads, as a multiple of SPDL's", 'font-weight="bold"'),
        *(text(left, TOP - 10, title, 'fill="#555"') for left, title in zip(lefts, PANELS, strict=True)),
    ]
    for row, (name, figures) in enumerate(ratios.items()):
        top, colour = TOP + row * ROW_HEIGHT, "#1f6fb2" if name.startswith("tarfeed") else "#a5adb5"
        parts.append(text(LABELS_WIDTH - 10, top + 15, name, 'text-anchor="end"'))
        for left, unit, ratio in zip(lefts, units, figures, strict=True):
            parts.append(
                f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="21" fill="{colour}"/>'
            )
            parts.append(text(left + ratio * unit + 6, top + 15, f"{ratio:g}" if ratio else "not measured"))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(read_ratios()))
