"""The directory format and its class file."""

import pickle

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from compositor_d2.data.formats.mask_files import MaskEncoding
from compositor_d2.data.readers import open_dataset
from compositor_d2.errors import UserError
from compositor_d2_cli import main
from tests.structures.test_label_space import sample_label_space

CLASSES = {
    "objects": ["background", "cat", "car"],
    "parts": ["background", "cat/head", "cat/leg", "car/door"],
}
TWO_CLASSES = {"objects": ["background", "cat"], "parts": ["background", "cat/head"]}
COLORS = {"cat/head": [255, 0, 0], "cat/leg": "#00ff00", "car/door": [2, 2, 2]}
IDS = np.array([[0, 1, 2], [3, 255, 1]], np.uint8)
PARTS, OBJECTS = [[0, 1, 2], [3, 4, 1]], [[0, 1, 1], [2, 3, 1]]


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def write_dataset(root, masks, classes=CLASSES, **keys):
    """A training split with a noisy image for each named mask."""
    (root / "classes.yaml").write_text(yaml.safe_dump(classes | keys))
    for stem, mask in masks.items():
        shape = (*np.shape(mask)[:2], 3)
        image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        save_image(root / "images" / "train" / f"{stem}.jpg", image)
        save_image(root / "parts" / "train" / f"{stem}.png", mask)
    return root


def read_ids(root, index=0, level="parts"):
    dataset = open_dataset(root)
    ids = dataset.splits["train"][index]["masks"].read(dataset.labels)[level]
    assert ids.dtype == dataset.labels[level].dtype
    return ids.tolist()


def add_palette(ids, palette):
    image = Image.fromarray(ids)
    image.putpalette(bytes(palette).ljust(768, b"\x09"))
    return image


@pytest.mark.parametrize("keys", [{}, {"colors": COLORS}])
@pytest.mark.parametrize(
    "mask",
    [
        IDS,
        IDS.astype(np.uint16),
        add_palette(IDS, range(50, 200)),
        *(Image.fromarray(IDS).convert(mode) for mode in ("RGB", "RGBA", "LA")),
    ],
)
def test_ids_survive_every_storage(tmp_path, mask, keys):
    write_dataset(tmp_path, {"a": mask}, **keys)
    assert (read_ids(tmp_path), read_ids(tmp_path, level="objects")) == (PARTS, OBJECTS)


@pytest.mark.parametrize("count", [3, 254, 255, 256, 257, 700])
def test_random_ids_survive_with_background_anywhere(tmp_path, count):
    rng = np.random.default_rng(count)
    parts = [f"{'ab'[i % 2]}/{i}" for i in range(count)]
    parts[rng.integers(count)] = "background"
    ids = rng.permutation(np.arange(3 * (count + 1)) % (count + 1)).reshape(3, -1)
    stored = np.where(ids == count, 255 if count < 256 else 65535, ids)
    mask = stored.astype(np.uint8 if count < 256 else np.uint16)
    write_dataset(tmp_path, {"a": mask}, {"objects": ["a", "b", "background"], "parts": parts})
    parents = [2 if name == "background" else "ab".index(name[0]) for name in parts] + [3]
    assert read_ids(tmp_path) == ids.tolist()
    assert read_ids(tmp_path, level="objects") == np.take(parents, ids).tolist()
    assert open_dataset(tmp_path).get_statistics("train").get_pixel_counts("parts").tolist() == [
        3
    ] * (count + 1)


def test_color_masks(tmp_path):
    table = np.full((256, 3), 200, np.uint8)
    table[:4] = [[0, 0, 0], [255, 0, 0], [0, 255, 0], [2, 2, 2]]
    masks = {"a": table[IDS], "gray": table[[[0, 3]]]}
    write_dataset(tmp_path, masks, colors=COLORS, ignore=[200, 200, 200])
    assert (read_ids(tmp_path), read_ids(tmp_path, 1)) == (PARTS, [[0, 3]])
    write_dataset(tmp_path, masks, colors=COLORS)
    with pytest.raises(UserError, match=r"a\.png: the color \[200, 200, 200\] at x=1, y=1"):
        read_ids(tmp_path)
    write_dataset(tmp_path, masks)
    with pytest.raises(UserError, match=r"a\.png: the color \[255, 0, 0\]"):
        read_ids(tmp_path)


def test_a_palette_that_contradicts_the_colors_is_refused(tmp_path):
    write_dataset(tmp_path, {"a": add_palette(IDS, [0, 0, 0, 0, 255, 0, 255, 0, 0])}, colors=COLORS)
    with pytest.raises(UserError, match="'cat/head' in the color of 'cat/leg'"):
        read_ids(tmp_path)


@pytest.mark.parametrize("keys", [{}, {"ignore": 255}])
@pytest.mark.parametrize("mode", ["L", "RGB", "1"])
def test_255_is_the_second_of_two_classes(tmp_path, mode, keys):
    mask = Image.fromarray(np.uint8([[0, 255]])).convert(mode)
    assert read_ids(write_dataset(tmp_path, {"a": mask}, TWO_CLASSES, **keys)) == [[0, 1]]


def test_255_stays_ignored_when_any_mask_uses_1(tmp_path):
    write_dataset(tmp_path, {"a": np.uint8([[0, 255]]), "b": np.uint8([[0, 1]])}, TWO_CLASSES)
    assert read_ids(tmp_path) == [[0, 2]]


def test_object_masks_and_another_ignore_value(tmp_path):
    classes = {"objects": ["background", "cat", "dog"], "parts": ["background", "pet/head"]}
    write_dataset(
        tmp_path, {"a": np.uint8([[1, 1, 9]])}, classes, groups={"pet": ["cat", "dog"]}, ignore=9
    )
    with pytest.raises(UserError, match="'pet/head' may lie on several objects"):
        open_dataset(tmp_path)
    save_image(tmp_path / "objects/train/a.png", np.uint8([[2, 9, 1]]))
    assert (read_ids(tmp_path), read_ids(tmp_path, level="objects")) == ([[1, 1, 2]], [[2, 3, 1]])
    save_image(tmp_path / "objects/train/a.png", np.uint8([[2, 1]]))
    with pytest.raises(UserError, match=r"is 3 x 1, but .*objects.* is 2 x 1"):
        read_ids(tmp_path)


def test_pairing_by_stem(tmp_path):
    stems = ["a", "a.b", "café 1", "sub/a"]
    write_dataset(tmp_path, {stem: np.uint8([[i]]) for i, stem in enumerate(stems)})
    images, masks = tmp_path / "images/train", tmp_path / "parts/train"
    (images / "a.jpg").rename(images / "a.JPEG")
    (masks / "a.b.png").rename(masks / "a.b.PNG")
    (masks / "café 1.png").rename(masks / "cafe\u0301 1.png")
    for metadata in (".DS_Store", "._a.jpg", "Thumbs.db"):
        (images / metadata).write_text("metadata")
    dataset = open_dataset(tmp_path)
    dataset.verify()
    assert list(dataset.splits) == ["train"]
    for record in dataset.splits["train"]:
        copy = pickle.loads(pickle.dumps(record))
        assert stems[copy["masks"].read(dataset.labels)["parts"].item()] == record["image_id"]
    with pytest.raises(UserError, match="no split 'val'"):
        dataset.verify("val")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_masks_belong_to_the_upright_image(tmp_path, suffix):
    write_dataset(tmp_path, {"a": IDS})
    (tmp_path / "images/train/a.jpg").unlink()
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(tmp_path / f"images/train/a.{suffix}", np.zeros((3, 2, 3), np.uint8), exif=exif)
    open_dataset(tmp_path).verify()
    save_image(tmp_path / "parts/train/a.png", IDS.T)
    with pytest.raises(UserError, match=r"2 x 3, but .* is 3 x 2.*EXIF"):
        open_dataset(tmp_path).verify()


def test_check_and_training_name_every_error(tmp_path, capsys):
    expected = {
        "beyond": "contains id 7",
        "jpeg": "JPEG",
        "disguised": "JPEG",
        "deep": "16-bit color",
        "unpaired": "missing",
        "orphan": "has no image",
        "small": "3 x 2",
        "cut": "truncated",
        "twin": "same stem",
    }
    mask = np.tile(IDS, (32, 32))
    write_dataset(tmp_path, dict.fromkeys([*expected, "valid"], mask))
    images, masks = tmp_path / "images/train", tmp_path / "parts/train"
    save_image(masks / "beyond.png", np.full_like(mask, 7))
    save_image(masks / "jpeg.jpg", mask)
    save_image(masks / "disguised.png", mask, format="JPEG")
    cv2.imwrite(str(masks / "deep.png"), np.dstack([mask] * 3).astype(np.uint16))
    save_image(masks / "small.png", IDS)
    save_image(images / "twin.png", mask)
    (images / "cut.jpg").write_bytes((images / "cut.jpg").read_bytes()[:-500])
    for path in (masks / "jpeg.png", masks / "unpaired.png", images / "orphan.jpg"):
        path.unlink()

    with pytest.raises(UserError) as refusal:
        open_dataset(tmp_path).verify()
    with pytest.raises(SystemExit, match=r"\(9\)"):
        main(["check", str(tmp_path), "--output", str(tmp_path / "out")])
    for text in (str(refusal.value), capsys.readouterr().out):
        assert "valid." not in text
        for stem, cause in expected.items():
            assert any(f"/{stem}." in line and cause in line for line in text.splitlines()), stem


def test_check_describes_valid_data(tmp_path, capsys):
    names = ["background", "cat/<b>", "cat/a, b", "car/=1+1"]
    write_dataset(tmp_path, {"a": IDS, "b": np.uint8([[1, 1, 1, 255]])}, parts=names)
    main(["check", str(tmp_path), "--output", str(tmp_path / "out")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    rows = {"1 cat/<b> 2 50.00%", "2 cat/a, b 1 10.00%", "3 car/=1+1 1 10.00%", "1 cat 2 60.00%"}
    assert rows | {"(ignored) 20.00%", "No errors."} <= set(lines)
    assert any(line.startswith("Queries needed: 4 for parts, 3 for objects") for line in lines)
    with Image.open(tmp_path / "out" / f"{tmp_path.name}.jpg") as sheet:
        assert np.asarray(sheet).std() > 10


def test_files_are_read_once(tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, {"a": IDS}))
    dataset.verify("train")
    (tmp_path / "parts/train/a.png").unlink()
    assert dataset.max_classes_per_image == {"parts": 4, "objects": 3}


def test_class_file_with_bom_crlf_and_mixed_case(tmp_path):
    text = "Objects: [background, no, on, 1, null]\nPARTS:\n- background\n- no/é\n- 1/1\nGroups:\n"
    write_dataset(tmp_path, {"a": IDS})
    (tmp_path / "classes.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    labels = open_dataset(tmp_path).labels
    assert labels.objects.names == ("background", "no", "on", "1", "null")
    assert labels.parts.names == ("background", "no/é", "1/1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'objects' is missing"),
        ("objects: [a", "not valid YAML"),
        ("object: [a]", "unknown key 'object'"),
        ("objects: a, b", r"write it as objects: \["),
        ("objects: [a]\nObjects: [b]", "twice"),
        ("colors: {a: [1, 2, 300]}", "colors: cannot use '300'"),
        ("flips: [a, b]", "flips: cannot use 'a'"),
        ("ignore: -1", "ignore: cannot use '-1'"),
    ],
)
def test_class_file_errors(tmp_path, text, message):
    (tmp_path / "parts").mkdir()
    (tmp_path / "classes.yaml").write_text(text)
    with pytest.raises(UserError, match=f"classes.yaml: .*{message}"):
        open_dataset(tmp_path)


def test_a_directory_wins_over_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "partimagenet").mkdir()
    write_dataset(tmp_path / "partimagenet", {"a": IDS})
    assert read_ids("partimagenet") == PARTS
    with pytest.raises(UserError, match=r"nowhere' does not exist.*pascal_part_58"):
        open_dataset("nowhere")


def build_gray_palette_mask(indices, grays):
    mask = Image.fromarray(np.uint8([indices]))
    mask.putpalette(np.uint8(grays).repeat(3).tobytes())
    return mask


@pytest.mark.parametrize(
    ("grays", "expected"),
    [
        ([2, 0, 1], [2, 0, 1]),  # reordered by an optimizer
        ([255, 3, 0], [4, 3, 0]),
        ([0, 85, 170, 255], [0, 1, 2]),  # display colors for the ids
        ([0, 0, 0, 0], [0, 1, 2]),
    ],
)
def test_gray_palettes(tmp_path, grays, expected):
    write_dataset(tmp_path, {"a": build_gray_palette_mask([0, 1, 2], grays)})
    assert read_ids(tmp_path) == [expected]


@pytest.mark.parametrize("grays", [[0, 255], [0, 170]])
def test_ambiguous_gray_palettes_are_refused(tmp_path, grays):
    write_dataset(tmp_path, {"a": build_gray_palette_mask([0, 1], grays)})
    with pytest.raises(UserError, match="either could be the class ids"):
        read_ids(tmp_path)


@pytest.mark.parametrize("color", [0, 255])
@pytest.mark.parametrize("channel_count", [2, 4])
def test_a_mask_in_the_alpha_channel(tmp_path, color, channel_count):
    masks = {stem: np.full((1, 2, channel_count), color, np.uint8) for stem in ("a", "empty")}
    masks["a"][..., -1], masks["empty"][..., -1] = [0, 255], 0
    write_dataset(tmp_path, masks, TWO_CLASSES)
    assert (read_ids(tmp_path), read_ids(tmp_path, 1)) == ([[0, 1]], [[0, 0]])
    with pytest.raises(UserError, match="alpha channel"):
        read_ids(write_dataset(tmp_path, masks))


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_mask_is_made_upright_by_its_own_exif_tag(tmp_path, orientation, turns, suffix):
    (write_dataset(tmp_path, {"a": IDS}) / "parts/train/a.png").unlink()
    exif = Image.Exif()
    exif[0x0112] = orientation
    save_image(tmp_path / f"parts/train/a.{suffix}", np.rot90(IDS, turns), exif=exif)
    assert read_ids(tmp_path) == PARTS


@pytest.mark.parametrize("seed", range(8))
def test_random_color_masks_return_their_ids(tmp_path, seed):
    rng = np.random.default_rng(seed)
    level = sample_label_space(rng)[0].parts
    ids = rng.integers(level.void + 1, size=rng.integers(1, 20, 2)).repeat(rng.integers(1, 4), 1)
    path = tmp_path / f"a.{rng.choice(['png', 'bmp', 'tif'])}"
    Image.fromarray(np.uint8([*level.colors, (1, 2, 3)])[ids]).save(path)
    assert np.array_equal(MaskEncoding(ignore=(1, 2, 3), colored=True).read(str(path), level), ids)
