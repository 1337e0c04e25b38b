"""Masks stored as images: class ids in a grayscale, palette or 16-bit file, or class colors."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ...errors import UserError
from ...structures.colors import Color
from ...structures.instances import INSTANCE_KEYS
from ...structures.label_space import LEVELS, LabelSpace, Level
from ..records import MaskError, derive_object_map, map_ids
from .mask_decoding import StoredMask, load_mask, pack_colors, read_instance_mask

BLACK = (0, 0, 0)  # also fills the unused entries of a palette
BINARY_SAMPLE_COUNT = 64  # masks read to distinguish 0/255 masks from ids with an ignored 255


@dataclass(frozen=True, slots=True)
class MaskEncoding:
    """How the mask files of one level store its classes."""

    ignore: int | Color | None = None  # by default 255 and 65535, unless a class has that id
    colored: bool = False  # the class file lists colors, so masks may be painted in them
    binary: bool = False  # two classes, stored as 0 and 255

    def read(self, path: str, level: Level) -> np.ndarray:
        """Return (H, W) ids of type `level.dtype`."""
        mask = load_mask(path)
        if mask.values.ndim == 3:
            return self._decode_colors(path, mask.values, level)
        if mask.is_alpha and not self.binary and mask.values.max() == 255:
            raise UserError(
                f"{path}: the mask is in the alpha channel, which does not say which class is "
                "opaque; save the class ids as a grayscale PNG"
            )
        values = mask.values if mask.palette is None else self._decode_palette(path, mask, level)
        return self._decode_ids(path, values, level)

    def _get_valid_values(self, level: Level) -> tuple[int, dict[int, int]]:
        """Return the number of values that are their own id, and the ids of other valid values."""
        count, aliases = (1, {255: 1}) if self.binary else (len(level), {})
        if isinstance(self.ignore, int):
            return count, {self.ignore: level.void} | aliases
        return count, {value: level.void for value in (255, 65535) if value >= count} | aliases

    def _decode_ids(self, path: str, values: np.ndarray, level: Level) -> np.ndarray:
        count, aliases = self._get_valid_values(level)
        ids, is_invalid = values.astype(level.dtype), values >= count
        for value, class_id in aliases.items():
            if (is_alias := values == value).any():
                np.copyto(ids, class_id, where=is_alias)
                is_invalid &= ~is_alias
        if not is_invalid.any():
            return ids
        invalid_values = ", ".join(map(str, np.unique(values[is_invalid])[:5]))
        if self.binary:
            raise UserError(
                f"{path}: contains {invalid_values}, where other masks contain only 0 and 255; "
                "encode all masks alike, or add 'ignore: 255' to classes.yaml if 255 is no class"
            )
        raise UserError(
            f"{path}: contains id {invalid_values}, but the class list ends at {count - 1}; "
            "correct the mask, or add the class"
        )

    def _decode_palette(self, path: str, mask: StoredMask, level: Level) -> np.ndarray:
        """Return the indices, or the gray levels of a gray palette, which optimizers reorder."""
        assert mask.palette is not None
        palette = [tuple(color) for color in mask.palette[: len(level)].tolist()]
        gray_levels = mask.get_gray_levels()
        if tuple(palette) == level.colors or (gray_levels is None and not self.colored):
            return mask.values
        indices = np.flatnonzero(np.bincount(mask.values.ravel())).tolist()
        if gray_levels is None:
            _check_palette_colors(path, {i: palette[i] for i in indices if i < len(palette)}, level)
            return mask.values
        count, aliases = self._get_valid_values(level)
        grays = gray_levels.take(indices, mode="clip").tolist()
        if len(set(grays)) == len(grays) and all(g < count or g in aliases for g in grays):
            if grays == indices or self.binary or set(grays) != {0, 255}:
                return map_ids(mask.values, gray_levels)
        elif len(palette) == len(level):  # one display color for each class
            return mask.values
        raise UserError(
            f"{path}: the palette shows the indices {indices[:5]} as the gray levels {grays[:5]}, "
            "and either could be the class ids; save the ids as a grayscale PNG"
        )

    def _decode_colors(self, path: str, rgb: np.ndarray, level: Level) -> np.ndarray:
        is_invalid = (rgb[..., 0] != rgb[..., 1]) | (rgb[..., 0] != rgb[..., 2])
        is_gray = not is_invalid.any()
        if self.colored:
            use_counts = Counter(level.colors)
            table = {color: i for i, color in enumerate(level.colors) if use_counts[color] == 1}
            if isinstance(self.ignore, tuple):
                table[self.ignore] = level.void
            colors, indices = pack_colors(rgb)
            ids = np.array([table.get(tuple(c), -1) for c in colors.tolist()], np.int16)[indices]
            if not (is_invalid := ids < 0).any():
                return ids.astype(level.dtype)
        if is_gray:
            return self._decode_ids(path, rgb[..., 0], level)
        y, x = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        raise UserError(
            f"{path}: the color {rgb[y, x].tolist()} at x={x}, y={y} is not that of exactly one "
            "class; list it under 'colors' in classes.yaml, or save the mask as class ids"
        )


@dataclass(frozen=True, slots=True)
class MaskFileLoader:
    """The mask files of one image. Without an object mask, objects are derived from parts."""

    files: Mapping[str, str]  # by level or instance key; "parts" is required
    encodings: Mapping[str, MaskEncoding]

    @property
    def source(self) -> str:
        return self.files["parts"]

    @property
    def instance_levels(self) -> tuple[str, ...]:
        return tuple(level for level, key in INSTANCE_KEYS.items() if key in self.files)

    def read(self, labels: LabelSpace, instances: bool = False) -> dict[str, np.ndarray]:
        maps: dict[str, np.ndarray] = {}
        errors: list[str] = []
        for key, path in self.files.items():
            try:
                if key in LEVELS:
                    maps[key] = self.encodings[key].read(path, labels[key])
                elif instances:
                    maps[key] = read_instance_mask(path)
            except UserError as error:
                errors += error.args
        if errors:
            raise MaskError(*errors)
        if len({ids.shape for ids in maps.values()}) > 1:
            sizes = (f"{self.files[k]} is {m.shape[1]} x {m.shape[0]}" for k, m in maps.items())
            raise UserError(f"{', but '.join(sizes)}; save each at the size of the image")
        if "objects" not in maps:
            maps["objects"] = derive_object_map(maps["parts"], labels)
        return maps


def are_binary(paths: Sequence[str], sample_count: int = BINARY_SAMPLE_COUNT) -> bool:
    """Whether two-class masks store their second class as 255 rather than 1.

    In one mask, 255 may be ignored pixels. So any 1 means no, and `sample_count` non-empty masks
    before it mean yes. A wrong yes makes each 1 an error, never a wrong label.
    """
    for path in random.Random(0).sample(paths, len(paths)):
        with suppress(UserError):  # validation reports it
            mask = load_mask(path)
            values, gray_levels = mask.values, mask.get_gray_levels()
            if (
                gray_levels is not None
                and np.isin(grays := map_ids(values, gray_levels), (0, 1, 255)).all()
            ):
                values = grays
            if (values == 1).any():
                return False
            sample_count -= bool(values.any())
        if not sample_count:
            break
    return True


def _check_palette_colors(path: str, colors: Mapping[int, tuple[int, ...]], level: Level) -> None:
    """PNG optimizers convert color masks to palette masks, whose indices are then not ids."""
    for index, color in colors.items():
        if color not in (level.colors[index], BLACK) and color in level.colors:
            raise UserError(
                f"{path}: stores the id of '{level.names[index]}' in the color of "
                f"'{level.names[level.colors.index(color)]}'; save it as RGB if the colors "
                "are right, or as grayscale if the ids are"
            )
