"""Drawing label maps over an image: tinted parts, outlined objects or instances, and a legend."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
from PIL import Image

from .errors import UserError
from .structures.colors import Color, get_distinct_color
from .structures.instances import InstanceSet
from .structures.label_space import LEVELS, LabelSpace, Level
from .utils.image_io import MAX_SIDE, resize_image
from .utils.legend import MIN_FONT_SIZE, LegendEntry, lay_out_legend, render_legend, render_tag
from .utils.runs import find_runs

TILE_SIZE = 256  # most tiles of a large image contain one class, and need no edge detection
_IS_TINTED = 64 * [0] + 192 * [255]  # for each alpha value; a faint tint keeps the image's hues


def overlay(
    image: np.ndarray,
    maps: Mapping[str, np.ndarray],
    labels: LabelSpace,
    *,
    instance_sets: Mapping[str, InstanceSet] | None = None,
    track_ids: Sequence[int] | np.ndarray | None = None,
    level: str | None = None,
    opacity: float = 0.5,
    legend: bool = True,
    scores: bool = True,
    fixed_size: bool = False,
    max_legend_height: int | None = None,
) -> Image.Image:
    """Draw `maps`, level -> (H, W) class ids, over an (H, W, 3) uint8 RGB image.

    The finest level, or `level` alone, is tinted with `opacity`, and objects are outlined. Object
    instances have their own colors, and their `scores` as text; `track_ids`, one for each, keep the
    colors across frames. The legend adds rows below the image. With `fixed_size`, their number does
    not depend on the classes present.
    """
    if level is not None and level not in maps:
        raise UserError(f"level must be None or one of {list(maps)}, not {level!r}")
    if not 0 <= opacity <= 1:
        raise UserError(f"opacity must be between 0 and 1, not {opacity}")
    levels = [level] if level else [name for name in LEVELS if name in maps]
    maps = {name: maps[name].astype(labels[name].dtype, copy=False) for name in levels}
    instances = (instance_sets or {}).get("objects") if "objects" in maps else None
    height, width = image.shape[:2]
    font_size = max(MIN_FONT_SIZE, round((height * width) ** 0.5 / 40))

    band = Image.new("RGB", (width, 0))
    if legend:
        limit = max(height // 2, 60) if max_legend_height is None else max_legend_height
        limits = width, font_size, min(limit, MAX_SIDE - height)
        band = _render_band(maps, labels, instances is not None, limits, fixed_size)
    canvas = _stack_vertically(image, band)

    line_width = max(1, round(max(height, width) / 500))
    for name, label_map in maps.items():
        alpha = round(255 * opacity) if name == levels[0] else 0
        colors, background = labels[name].colors, labels[name].background
        if name == "parts":
            _paint(canvas, label_map, _build_palette(colors, background, alpha), line_width // 2)
        elif instances is None:
            _paint(canvas, label_map, _build_palette(colors, background, alpha, True), line_width)
        else:
            numbers = range(1, len(instances) + 1) if track_ids is None else track_ids
            colors = tuple(get_distinct_color(int(number) - 1) for number in numbers)
            palette = _build_palette([(0, 0, 0), *colors], 0, alpha, True)
            _paint(canvas, instances.ids, palette, line_width)
            if scores:
                texts = _format_tags(instances, labels.objects, track_ids)
                tag_size = max(MIN_FONT_SIZE, font_size * 9 // 10)
                tags = [render_tag(*pair, tag_size) for pair in zip(texts, colors, strict=True)]
                _paste_tags(canvas, instances, tags)
    return canvas


def thumbnail(
    image: np.ndarray,
    maps: Mapping[str, np.ndarray],
    labels: LabelSpace,
    size: tuple[int, int],
    instance_sets: Mapping[str, InstanceSet] | None = None,
    **options: Any,
) -> Image.Image:
    """`overlay` at (height, width), plus a legend of at most a quarter of that height.

    It is drawn after the resize, so that lines and text stay sharp.
    """

    def resize_map(ids: np.ndarray) -> np.ndarray:
        return cv2.resize(ids, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    small_sets = {}
    if (objects := (instance_sets or {}).get("objects")) is not None:
        small_ids = resize_map(objects.ids)
        small_sets["objects"] = InstanceSet.from_id_map(small_ids, objects.classes, objects.scores)
    return overlay(
        resize_image(image, size),
        {level: resize_map(label_map) for level, label_map in maps.items()},
        labels,
        instance_sets=small_sets,
        max_legend_height=size[0] // 4,
        **options,
    )


def fit_size(size: tuple[int, ...], box: tuple[int, int]) -> tuple[int, int]:
    """The largest (height, width) with the aspect ratio of `size` inside `box`."""
    scale = min(box[0] / size[0], box[1] / size[1])
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def _stack_vertically(image: np.ndarray, band: Image.Image) -> Image.Image:
    """Copy in strips that stay in the CPU cache, instead of through a second full-size image."""
    height, width = image.shape[:2]
    canvas = Image.new("RGB", (width, height + band.height), None)
    for top in range(0, height, 32):
        canvas.paste(Image.fromarray(image[top : top + 32]), (0, top))
    canvas.paste(band, (0, height))
    return canvas


def _build_palette(
    colors: Sequence[Color], background: int, alpha: int, is_outlined: bool = False
) -> np.ndarray:
    """(2, K + 1, 4) RGBA: the interior and the edge color of each id. Id K is ignored pixels."""
    palette = np.zeros((2, len(colors) + 1, 4), np.uint8)
    palette[:, :-1, :3] = colors
    palette[..., 3] = [[alpha], [255 if is_outlined else min(255, alpha * 3 // 2)]]
    palette[:, [background, -1]] = 0
    # A white line outside each outline makes it visible on any image.
    palette[1, background] = (255, 255, 255, 230 * is_outlined)
    return palette


def _paint(canvas: Image.Image, ids: np.ndarray, palette: np.ndarray, edge_width: int) -> None:
    """Blend the palette's colors for the (H, W) `ids` into the canvas."""
    id_count = palette.shape[1]
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * edge_width + 1,) * 2)
    packed = palette.view(np.uint32).ravel()
    for top, left in product(*(range(0, side, TILE_SIZE) for side in ids.shape)):
        bottom, right = top + TILE_SIZE, left + TILE_SIZE
        tile = ids[top:bottom, left:right]
        box = (left, top, left + tile.shape[1], top + tile.shape[0])
        y, x = min(top, edge_width), min(left, edge_width)
        padded = ids[top - y : bottom + edge_width, left - x : right + edge_width]
        if (only_id := padded.min()) == padded.max():
            if (color := palette[0, only_id])[3]:
                _tint(canvas, box, Image.new("RGBA", tile.shape[::-1], tuple(color)))
            continue
        if padded.dtype == np.int32:  # which OpenCV's morphology does not take
            padded = padded.astype(np.uint16)
        edges = cv2.morphologyEx(padded, cv2.MORPH_GRADIENT, kernel)
        index = (edges[y : y + TILE_SIZE, x : x + TILE_SIZE] > 0) * np.int32(id_count) + tile
        _tint(canvas, box, Image.fromarray(packed.take(index)[..., None].view(np.uint8)))


def _tint(canvas: Image.Image, box: tuple[int, int, int, int], layer: Image.Image) -> None:
    """Desaturate under the layer first, so that the image's hues do not shift the class colors."""
    is_tinted = layer.getchannel("A").point(_IS_TINTED, "1")
    canvas.paste(canvas.crop(box).convert("L"), box, is_tinted)
    canvas.paste(layer, box, layer)


def _render_band(
    maps: Mapping[str, np.ndarray],
    labels: LabelSpace,
    has_instances: bool,
    limits: tuple[int, int, int],
    fixed_size: bool,
) -> Image.Image:
    """Render the legend of the classes present. `limits` is (width, font size, maximum height)."""
    areas = {}
    for level, label_map in maps.items():
        ids, _, lengths = find_runs(label_map)
        areas[level] = np.bincount(ids, lengths)[: len(labels[level])]
    entries = _list_entries(areas, labels, has_instances)
    width, font_size, height = limits
    if fixed_size:
        all_classes = {level: np.ones(len(labels[level])) for level in maps}
        height = lay_out_legend(_list_entries(all_classes, labels, has_instances), *limits).height
    layout = lay_out_legend(entries, width, font_size, height)
    return render_legend(layout._replace(height=height) if fixed_size else layout, width)


def _list_entries(
    areas: Mapping[str, np.ndarray], labels: LabelSpace, has_instances: bool
) -> list[LegendEntry]:
    """The foreground classes with an area, largest first."""
    entries = []
    for level, class_areas in areas.items():
        for index in np.flatnonzero(class_areas).tolist():
            name, color = labels[level].names[index], labels[level].colors[index]
            if index == labels[level].background:
                continue
            if level == "parts":
                group, _, part = name.rpartition("/")
                entry = LegendEntry(group, part, color)
            else:  # instances have their own colors
                entry = LegendEntry(name, "", None if has_instances else color, len(areas) == 1)
            entries.append((-class_areas[index], entry))
    return [entry for _, entry in sorted(entries, key=lambda pair: pair[0])]


def _format_tags(
    instances: InstanceSet, level: Level, track_ids: Sequence[int] | np.ndarray | None
) -> list[str]:
    """For example "#3 car 0.91". A model with one object class omits the name."""
    texts = []
    for row, (index, score) in enumerate(zip(instances.classes, instances.scores, strict=True)):
        track = "" if track_ids is None else f"#{track_ids[row]} "
        name = f"{level.names[index]} " if len(level) > 2 else ""
        texts.append(f"{track}{name}{score:.2f}")
    return texts


def _paste_tags(canvas: Image.Image, instances: InstanceSet, tags: list[Image.Image]) -> None:
    """Put each tag above its instance's top pixels, or lower where a higher-scoring tag is."""
    height, width = instances.ids.shape
    boxes = np.zeros((0, 4), int)
    for row, (tag, (_, top, _, bottom)) in enumerate(zip(tags, instances.boxes, strict=True)):
        columns = np.flatnonzero(instances.ids[top] == row + 1)
        x = max(0, min(columns[len(columns) // 2] - tag.width // 2, width - tag.width))
        for y in range(max(0, top - tag.height), min(bottom, height - tag.height + 1), tag.height):
            box = np.array([x, y, x + tag.width, y + tag.height])
            if not ((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(1).any():
                canvas.paste(tag, (int(x), y))
                boxes = np.vstack([boxes, box])
                break
