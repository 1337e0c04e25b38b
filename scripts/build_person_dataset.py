"""Build a copy of Pascal-Person-Part whose training labels cover whole people.

Pascal-Person-Part gives skirts, dresses and some coats no part, so its labels call them background.
SOURCE is a mask directory of it with `person_masks/train/`: instance maps that cover whole people.
Those pixels become part of the person, and are ignored at the part level. Every fifth such image
goes to the split `test`, whose only foreground label is on the added pixels.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

IGNORE, PERSON, TEST_PERIOD = 255, 1, 5


def build_dataset(source: Path, output: Path) -> None:
    output.mkdir(parents=True)
    shutil.copy(source / "classes.yaml", output)
    person_masks = {path.stem: path for path in sorted(source.glob("person_masks/train/*.png"))}
    test_stems = set(list(person_masks)[::TEST_PERIOD])
    for image in sorted(source.glob("images/*/*.jpg")):
        split, stem = image.parent.name, image.stem
        parts, instances = (
            np.array(Image.open(source / name / split / f"{stem}.png"))
            for name in ("parts", "instances")
        )
        objects = np.where(parts == IGNORE, IGNORE, parts > 0).astype(np.uint8)
        if split == "train" and stem in person_masks:
            instances = np.array(Image.open(person_masks[stem]))
            is_added = (instances > 0) & (parts == 0)
            if stem in test_stems:
                split, objects[objects == PERSON] = "test", IGNORE
            objects[is_added], parts[is_added] = PERSON, IGNORE
        for name in ("images", "parts", "objects", "instances"):
            (output / name / split).mkdir(parents=True, exist_ok=True)
        (output / "images" / split / image.name).symlink_to(image.resolve())
        for name, ids in {"parts": parts, "objects": objects, "instances": instances}.items():
            Image.fromarray(ids).save(output / name / split / f"{stem}.png", compress_level=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="SOURCE")
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="a new directory")
    arguments = parser.parse_args()
    build_dataset(arguments.source, arguments.output)
