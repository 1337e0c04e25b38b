"""Rendering text labels, and the legend band that goes below an overlay."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from ..structures.colors import Color

MIN_FONT_SIZE = 9
BACKGROUND_COLOR = (24, 26, 32)


class LegendEntry(NamedTuple):
    """One class. Its swatch is drawn as the class is: filled, outlined, or absent."""

    group: str  # the object or group that it is listed under
    text: str  # empty for the object itself
    color: Color | None = None
    is_filled: bool = True


class LegendLayout(NamedTuple):
    items: list[LegendEntry]
    positions: list[tuple[int, int]]  # top left corners
    font_size: int
    height: int


def lay_out_legend(
    entries: Sequence[LegendEntry], width: int, font_size: int, max_height: int
) -> LegendLayout:
    """Fit `entries`, most important first, into a band of at most `max_height` rows.

    The font shrinks first; then the last entries are replaced by their count.
    """
    min_font_size, count = max(MIN_FONT_SIZE, font_size * 2 // 3), len(entries)
    while count:
        items = _group_entries(entries[:count])
        if count < len(entries):
            items.append(LegendEntry("", f"+{len(entries) - count} more"))
        layout = _wrap_lines(items, width, font_size)
        if layout.height <= max_height:
            return layout
        if font_size > min_font_size:
            font_size = min_font_size
        else:
            count = count * 7 // 8
    return LegendLayout([], [], font_size, 0)


def render_legend(layout: LegendLayout, width: int) -> Image.Image:
    band = Image.new("RGB", (width, layout.height), BACKGROUND_COLOR)
    for item, position in zip(layout.items, layout.positions, strict=True):
        band.paste(_render_entry(item, layout.font_size), position)
    return band


@lru_cache(maxsize=512)
def render_tag(text: str, color: Color, font_size: int) -> Image.Image:
    """Text on a rectangle of `color`."""
    font = load_font(font_size)
    size = round(font.getlength(text) + 0.5 * font_size), round(1.25 * font_size)
    tag = Image.new("RGB", size, color)
    is_light = tag.convert("L").getpixel((0, 0)) > 120  # type: ignore[operator]
    center = size[0] / 2, size[1] / 2
    ImageDraw.Draw(tag).text(center, text, "black" if is_light else "white", font, "mm")
    return tag


@lru_cache(maxsize=8)
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's font, which unlike Pillow's has accented letters."""
    from matplotlib import get_data_path  # slow to import, and only drawing needs it

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _group_entries(entries: Sequence[LegendEntry]) -> list[LegendEntry]:
    """Order as each object or group followed by its parts, alphabetically for a stable layout."""
    items: list[LegendEntry] = []
    for entry in sorted(entries, key=lambda entry: (entry.group, entry.text)):
        if entry.text and (not items or items[-1].group != entry.group):
            items.append(LegendEntry(entry.group, f"{entry.group}:"))
        items.append(entry._replace(text=entry.text or entry.group))
    return items


def _wrap_lines(items: list[LegendEntry], width: int, font_size: int) -> LegendLayout:
    left, top = font_size // 2, font_size // 4
    positions, x, y = [], left, top
    for item in items:
        item_width, line_height = _measure_entry(item, font_size)
        if x > left and x + item_width > width:
            x, y = left, y + line_height
        positions.append((x, y))
        x += item_width
    return LegendLayout(items, positions, font_size, y + line_height + top)


@lru_cache(maxsize=8192)
def _measure_entry(entry: LegendEntry, font_size: int) -> tuple[int, int]:
    padding = (2 if entry.color else 0.8) * font_size
    return round(load_font(font_size).getlength(entry.text) + padding), round(1.4 * font_size)


@lru_cache(maxsize=256)  # rendering text costs more than all the rest of a small overlay
def _render_entry(entry: LegendEntry, font_size: int) -> Image.Image:
    label = Image.new("RGB", _measure_entry(entry, font_size), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(label)
    if entry.color:
        top, side = round(0.28 * font_size), round(0.8 * font_size)
        fill = entry.color if entry.is_filled else None
        draw.rounded_rectangle(
            (0, top, side, top + side), font_size // 5, fill, entry.color, max(2, font_size // 7)
        )
    position = 1.2 * font_size if entry.color else 0, label.height / 2
    draw.text(position, entry.text, "white", load_font(font_size), anchor="lm")
    return label
