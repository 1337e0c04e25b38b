"""Our model inside stock Detectron2 code: python demo/plugin.py DATA [KEY VALUE ...]"""

import sys

from detectron2.data import DatasetCatalog
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor, DefaultTrainer

import compositor_d2


class Trainer(DefaultTrainer):
    build_train_loader = staticmethod(compositor_d2.build_train_loader)
    build_optimizer = staticmethod(compositor_d2.build_optimizer)
    build_lr_scheduler = staticmethod(compositor_d2.build_lr_scheduler)
    build_evaluator = staticmethod(compositor_d2.build_evaluator)


if __name__ == "__main__":
    compositor_d2.register_part_dataset("mine", sys.argv[1])
    cfg = compositor_d2.get_config("tiny", ["OUTPUT_DIR", "output/plugin", *sys.argv[2:]])
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("mine_train",), ("mine_val",)
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()

    predictor = DefaultPredictor(compositor_d2.get_config(f"{cfg.OUTPUT_DIR}/model_final.pth"))
    outputs = predictor(read_image(DatasetCatalog.get("mine_val")[0]["file_name"], "BGR"))
    names = predictor.metadata.stuff_classes
    print("Parts in the first val image:", [names[i] for i in outputs["parts"].unique()])
