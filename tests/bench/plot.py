"""Draws docs/performance.svg from the figures in docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
ROW = 22
LABELS, BARS = 250, 420


def panels(page: str) -> list[tuple[str, list[tuple[str, float]]]]:
    """Each table of the section "Beside its peers": its title, and each row's name and median."""
    section = page.split("## Beside its peers")[1].split("\n## ")[0]
    tables = [
        [line.split("|")[1:3] for line in table.splitlines()] for table in re.findall(r"(?m)(?:^\|.*\n)+", section)
    ]
    return [(table[0][0], [(name, float(median.replace(",", ""))) for name, median in table[2:]]) for table in tables]


def draw(page: str) -> str:
    parts, y = [], 8
    for title, rows in panels(page):
        y += ROW
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title.replace("`", ""))}</text>')
        for name, median in rows:
            y += ROW
            width = BARS * median / max(figure for _, figure in rows)
            colour = "#1fb08c" if "neap" in name else "#a9b3c1"
            parts.append(f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(name.replace("`", ""))}</text>')
            parts.append(f'<rect x="{LABELS}" y="{y - 13}" width="{width:.0f}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{LABELS + width + 6:.0f}" y="{y}">{median:,g}</text>')
        y += ROW // 2
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {y}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect width="740" height="{y}" fill="white"/>', *parts, "</svg>\n"])


(DOCS / "performance.svg").write_text(draw((DOCS / "performance.md").read_text()))
