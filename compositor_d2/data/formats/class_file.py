"""`classes.yaml`: a dataset's label space, and how its masks are encoded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import ImageColor

from ...errors import UserError
from ...structures.colors import Color
from ...structures.label_space import LEVELS, LabelSpace
from ...utils.file_io import list_directory
from .documents import YAML_NULLS, load_yaml, normalize_name

CLASS_FILE = "classes.yaml"


@dataclass(frozen=True)
class ClassFile:
    """The keys of a class file. Beside an export, which names its own classes, all are optional."""

    path: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # arguments of `LabelSpace.from_names`
    ignore: int | Color | None = None

    @property
    def labels(self) -> LabelSpace:
        """The label space of a file that lists all classes."""
        for key in ("objects", "parts"):
            if key not in self.fields:
                example = _KEYS[key][1]
                raise UserError(
                    f"{self.path}: the key '{key}' is missing; write it as {key}: {example}"
                )
        try:
            return LabelSpace.from_names(**self.fields)
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from error


def find_class_file(directory: Path) -> Path | None:
    paths = [p for p in list_directory(directory) if p.name.lower() in (CLASS_FILE, "classes.yml")]
    if len(paths) > 1:
        raise UserError(f"{paths[0]} and {paths[1]} both define the classes; keep one")
    return paths[0] if paths else None


def read_optional_class_file(directory: Path, default: ClassFile | None = None) -> ClassFile:
    """Read the class file in `directory`. `default` supplies the class lists if it has none."""
    path = find_class_file(directory)
    classes = read_class_file(path) if path else ClassFile()
    return default if default and "parts" not in classes.fields else classes


def read_class_file(path: Path) -> ClassFile:
    document = load_yaml(path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path}: expected the keys {', '.join(_KEYS)}, not {document!r:.80}")
    fields: dict[str, Any] = {}
    for written_key, value in document.items():
        key = written_key.strip().lower()
        if key not in _KEYS:
            raise UserError(f"{path}: unknown key '{written_key}'; the keys are {', '.join(_KEYS)}")
        if key in fields:
            raise UserError(f"{path}: the key '{key}' is given twice; keep one")
        if value in YAML_NULLS:
            continue
        parse, example = _KEYS[key]
        try:
            fields[key] = parse(value)
        except ValueError as error:
            raise UserError(
                f"{path}: {key}: cannot use {error}; write it as {key}: {example}"
            ) from error
    ignore = fields.pop("ignore", None)
    return ClassFile(path, fields, ignore)


def convert_to_fields(labels: LabelSpace) -> dict[str, Any]:
    """Return the arguments from which `LabelSpace.from_names` builds `labels`."""
    objects, levels = labels.objects.names, [labels[level] for level in LEVELS]
    members = {
        part.rpartition("/")[0]: [objects[i] for i in ids]
        for part, ids in zip(labels.parts.names, labels.parents, strict=True)
        if "/" in part
    }
    return {
        "objects": list(objects),
        "parts": list(labels.parts.names),
        "groups": {prefix: names for prefix, names in members.items() if names != [prefix]},
        "animate": [objects[i] for i in labels.animate],
        "connected": [objects[i] for i in labels.connected],
        "flips": [list(pair) for level in levels for pair in level.flip_pairs],
        "colors": {n: c for v in levels for n, c in zip(v.names, v.colors, strict=True)},
    }


def _check_value(value: Any, expected_type: type, is_valid: bool = True) -> Any:
    if not (isinstance(value, expected_type) and is_valid):
        raise ValueError(f"{value!r:.80}")
    return value


def _parse_name(value: Any) -> str:
    return normalize_name(_check_value(value, str, bool(value)))


def _parse_names(value: Any) -> list[str]:
    return [_parse_name(item) for item in _check_value(value, list)]


def _parse_pairs(value: Any) -> list[list[str]]:
    return [_parse_names(_check_value(p, list, len(p) == 2)) for p in _check_value(value, list)]


def _parse_integer(value: Any, maximum: int) -> int:
    return int(_check_value(value, str, str(value).isdecimal() and int(value) <= maximum))


def _parse_color(value: Any) -> Color:
    if isinstance(value, str):
        red, green, blue = ImageColor.getrgb(_check_value(value, str, value.startswith("#")))[:3]
    else:
        channels = _check_value(value, list, len(value) == 3)
        red, green, blue = (_parse_integer(channel, 255) for channel in channels)
    return red, green, blue


def _parse_ignore(value: Any) -> int | Color:
    return _parse_integer(value, 65535) if str(value).isdecimal() else _parse_color(value)


def _build_mapping_parser(parse: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {_parse_name(k): parse(v) for k, v in _check_value(value, dict).items()}


# Each key's parser, and an example for its error message.
_KEYS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "objects": (_parse_names, "[background, cat, car]"),
    "parts": (_parse_names, "[background, cat/head, car/wheel]"),
    "groups": (_build_mapping_parser(_parse_names), "{animal: [cat, dog]}"),
    "animate": (_parse_names, "[cat, dog]"),
    "connected": (_parse_names, "[cat, dog]"),
    "flips": (_parse_pairs, "[[car/left door, car/right door]]"),
    "colors": (_build_mapping_parser(_parse_color), "{cat/head: [255, 0, 0]}"),
    "ignore": (_parse_ignore, "255"),
}
