"""How a run resolves the splits in DATASETS.TEST."""

import pytest

from compositor_d2 import UserError, get_config
from compositor_d2.engine.run_config import prepare_training_config, register_run_data
from tests.data.exports import write_masks


def test_a_saved_config_keeps_a_split_whose_name_has_an_underscore(tmp_path):
    for index, split in enumerate(["train", "val", "hard_val"]):
        write_masks(tmp_path / "my_data", [index], split)
    cfg = get_config("tiny", ["PARTS.DATA", tmp_path / "my_data", "DATASETS.TEST", ("hard_val",)])
    for _ in range(2):  # the second call gets the names that config.yaml stores
        register_run_data(cfg)
        assert cfg.DATASETS.TEST == ("compositor_d2/my_data_hard_val",)


def test_score_every_does_not_subsample_the_training_data(tmp_path):
    write_masks(tmp_path, [0, 1, 2])
    opts = ["PARTS.DATA", tmp_path, "DATASETS.TEST", ("train",), "PARTS.SCORE_EVERY", 2]
    with pytest.raises(UserError, match="SCORE_EVERY is 2"):
        prepare_training_config(get_config("tiny", opts))
