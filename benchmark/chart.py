"""The README's chart."""

LEFT, WIDTH, ROW = 250, 340, 28


def draw(title: str, speedups: dict[str, float]) -> str:
    scale, bottom = WIDTH / max(speedups.values()), 36 + ROW * len(speedups)
    shapes = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22" font-weight="bold">{title}</text>',
    ]
    for number, (name, speedup) in enumerate(speedups.items()):
        top, width = 36 + ROW * number, speedup * scale
        colour = "#3b78c4" if speedup >= 1 else "#9aa4b1"
        shapes += [
            f'<text x="{LEFT - 10}" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{LEFT + max(width, scale) + 6:.0f}" y="{top + 15}">{speedup:.1f}x</text>',
        ]
    even = f"{LEFT + scale:.0f}"
    shapes += [
        f'<line x1="{even}" x2="{even}" y1="32" y2="{bottom}" stroke="#1c2430" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{bottom + 14}" text-anchor="middle" font-size="12">as fast</text>',
    ]
    size = f'width="{LEFT + WIDTH + 60}" height="{bottom + 22}"'
    style = 'font-family="sans-serif" font-size="14" fill="#1c2430"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"]
    )
