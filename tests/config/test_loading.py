"""Config files and overrides."""

import pytest
from detectron2.config import get_cfg

from compositor_d2 import UserError, add_compositor_config, get_config
from compositor_d2.config.defaults import RENAMED_KEYS


@pytest.mark.parametrize(
    ("source", "opts", "message"),
    [
        ("nope.yaml", "", "no such config; built-in ones include dinov2_b"),
        ("r51", "", "r51: no such"),
        ("mask_rcnn.py", "", "LazyConfig"),
        ("tiny", "SOLVER.MAX_ITERS 3", "SOLVER.MAX_ITERS: no such config key"),
        ("tiny", "SOLVER.MAX_ITER many", "expected a value like 500"),
        ("tiny", "SOLVER.MAX_ITER None", "expected a value like 500"),
        ("tiny", "SOLVER 3", "SOLVER: expected a value like"),
        ("tiny", "SOLVER.MAX_ITER", "KEY VALUE pairs"),
        ("tiny", "SOLVER.MAX_ITER 0", "must be at least 1"),
        ("tiny", "SOLVER.BASE_LR nan", "must be at least 0"),
        ("tiny", "INPUT.CROP.SIZE [64]", "takes two numbers"),
        ("tiny", "MODEL.DEVICE gpu", "choose from cpu"),
        ("tiny", "TEST.AUG.ENABLED True PARTS.TEST.FLIP True", "with TEST.AUG.FLIP"),
    ],
)
def test_an_invalid_config_gets_one_message(source, opts, message):
    with pytest.raises(UserError, match=message):
        get_config(source, opts.split())


@pytest.mark.parametrize("text", ["", "[1]", "SOLVER: {", "_BASE_: a.yaml", "_BASE_: missing.yaml"])
def test_an_invalid_file_is_named(tmp_path, text):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=r"a\.yaml: "):
        get_config(path)


def test_a_file_may_have_a_bom_integers_for_floats_and_a_list_of_datasets(tmp_path):
    text = "# é\r\nSOLVER: {BASE_LR: 1, WEIGHT_DECAY: 1e-4, WEIGHT_DECAY_BIAS: null}\r\n"
    text += "PARTS: {DATA: [a, 2024]}\r\nOUTPUT_DIR: 2024\r\n"
    (path := tmp_path / "a.yaml").write_bytes(text.encode("utf-8-sig"))
    cfg = get_config(path)
    solver = cfg.SOLVER
    assert (solver.BASE_LR, solver.WEIGHT_DECAY, solver.WEIGHT_DECAY_BIAS) == (1.0, 1e-4, None)
    assert (cfg.PARTS.DATA, cfg.OUTPUT_DIR) == (["a", "2024"], "2024")


@pytest.mark.parametrize("key", RENAMED_KEYS)
def test_a_deleted_key_names_its_replacement(key, tmp_path):
    replacement = RENAMED_KEYS[key][0]
    (path := tmp_path / "a.yaml").write_text(f"PARTS: {{TRAIN: {{{key.split('.')[-1]}: 1}}}}")
    for arguments in [(path,), ("tiny", [key, 1])]:
        with pytest.raises(UserError, match=replacement):
            get_config(*arguments)
    add_compositor_config(cfg := get_cfg())
    with pytest.raises(KeyError, match=replacement):
        cfg.merge_from_list([key, 1])
