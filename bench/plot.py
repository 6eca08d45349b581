"""A table's ratios as bars in SVG, with whiskers from the lowest round to the highest."""

from collections.abc import Callable
from html import escape

from results import Table

LEFT, WIDTH, RIGHT, LINE = 200, 380, 60, 20
FONT = 'font-family="sans-serif" font-size="12"'


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14}" {attributes}>{escape(words)}</text>'


def bars(table: Table, figure: str, label: Callable[[str], str]) -> str | None:
    ratios = {
        (column, row): ratio
        for column in table.columns()
        for row in table.rows()
        if row != table.baseline and (ratio := table.ratio(row, column, figure))
    }
    if not ratios:
        return None
    scale = WIDTH / max(1, *(ratio.high for ratio in ratios.values()))
    shapes = [_text(8, 4, f"{table.title}: {table.units[figure]}, {table.baseline} = 1")]
    y, group = LINE + 8, None
    for (column, row), ratio in ratios.items():
        if column != group:
            shapes.append(_text(8, y, column, 'font-weight="bold"'))
            y, group = y + LINE, column
        low, high = LEFT + ratio.low * scale, LEFT + ratio.high * scale
        shapes += [
            _text(LEFT - 8, y, label(row), 'text-anchor="end"'),
            f'<path d="M{LEFT} {y + 3}h{ratio.median * scale:.1f}v14H{LEFT}z" fill="#7aa6d6"/>',
            f'<path d="M{low:.1f} {y + 10}H{high:.1f}" stroke="black"/>',
            _text(high + 6, y, f"{ratio.median:.2f}"),
        ]
        y += LINE
    shapes.append(f'<path d="M{LEFT + scale:.1f} 28V{y}" stroke="gray" stroke-dasharray="3"/>')
    size = f'width="{LEFT + WIDTH + RIGHT}" height="{y + 8}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {FONT}>',
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
