"""Parsing the YAML, JSON and text files of an export, with size limits and one kind of error."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ...errors import UserError
from ...utils.file_io import read_bytes_with_limit

MAX_JSON_MEGABYTES = 500  # COCO's own largest file fits
MAX_TEXT_MEGABYTES = 50
MAX_YAML_MEGABYTES = 1
MAX_YAML_VALUES = 100_000
YAML_SUFFIXES = (".yaml", ".yml")
YAML_NULLS = ("", "~", "null", "Null", "NULL")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text, so `no` and `1` are valid names, and rejects repeated keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            [(key, _)] = Counter(key.value for key, _ in node.value).most_common(1)
            raise yaml.YAMLError(f"the key '{key}' is given twice; keep one")
        return mapping


@contextmanager
def report_malformed(path: Path | str, format_name: str) -> Iterator[None]:
    """Convert the exceptions that an unexpected document structure causes to `UserError`."""
    try:
        yield
    except UserError:
        raise
    except (*_MALFORMED, yaml.YAMLError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: not valid {format_name} ({problem})") from error


def load_json(path: Path) -> Any:
    with report_malformed(path, "JSON"):
        return json.loads(read_bytes_with_limit(path, MAX_JSON_MEGABYTES))


def load_yaml(path: Path) -> Any:
    """Parse a YAML file into dicts, lists and strings."""
    with report_malformed(path, "YAML in UTF-8"):
        document = yaml.load(read_bytes_with_limit(path, MAX_YAML_MEGABYTES), _TextLoader)
    values = [document]
    for value in values:  # through aliases, a few lines can expand to billions of values
        if not isinstance(value, str | None):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_YAML_VALUES:
            raise UserError(
                f"{path}: exceeds the limit of {MAX_YAML_VALUES:,} values; list each class once"
            )
    return document


def load_lines(path: Path) -> list[str]:
    """Return the stripped lines of a text file, blank ones included."""
    with report_malformed(path, "UTF-8 text"):
        text = read_bytes_with_limit(path, MAX_TEXT_MEGABYTES).decode("utf-8-sig")
    return [line.strip() for line in text.splitlines()]


def normalize_name(value: object) -> str:
    """Return a class or file name in one Unicode form: macOS decomposes accented letters."""
    if not isinstance(value, str | int):
        raise TypeError(f"expected a name, not {value!r:.80}")
    return unicodedata.normalize("NFC", str(value).strip())
