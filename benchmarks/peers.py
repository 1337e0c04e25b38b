"""MaskFormer and Mask2Former as the `transformers` docs use them, on parts alone.

They use the same crops, loader workers, input shapes and precision, fused AdamW,
and a ResNet-50 with the same frozen stages and frozen batch norms. Their weights are random.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch
import transformers
from detectron2.config import CfgNode
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from compositor_d2 import build_train_loader
from compositor_d2.data.catalog import find_split
from compositor_d2.data.dataset import DatasetDict
from compositor_d2.modeling.meta_arch.part_segmentor import supports_bf16
from compositor_d2.structures.input_size import InputSize


class Peer:
    def __init__(self, name: str, cfg: CfgNode) -> None:
        self.cfg, self.device = cfg, torch.device(cfg.MODEL.DEVICE)
        self.labels = find_split(cfg.DATASETS.TRAIN[0])[0].labels
        self.input_size = InputSize(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, 32)
        self.loader = build_train_loader(cfg)
        stages = [f"stage{i}" for i in range(1, 5)]
        config = getattr(transformers, f"{name}Config")(
            backbone_config=transformers.AutoConfig.for_model("resnet", out_features=stages),
            num_labels=len(self.labels.parts),
            use_auxiliary_loss=True,
        )
        task = "Instance" if name == "MaskFormer" else "Universal"
        self.model = getattr(transformers, f"{name}For{task}Segmentation")(config).to(self.device)
        self.processor = getattr(transformers, f"{name}ImageProcessor")(
            ignore_index=self.labels.parts.void
        )

    def train(self, iteration_count: int, before_step: Callable[[], None]) -> None:
        self._freeze_backbone()
        parameters = [p for p in self.model.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)
        self.loader.collate_fn = self._encode_crops
        for batch in islice(self.loader, iteration_count):
            before_step()
            with self._autocast(training=True):
                loss = self.model(
                    pixel_values=batch["pixel_values"].to(self.device, non_blocking=True),
                    mask_labels=[
                        x.to(self.device, non_blocking=True) for x in batch["mask_labels"]
                    ],
                    class_labels=[
                        x.to(self.device, non_blocking=True) for x in batch["class_labels"]
                    ],
                    output_hidden_states=True,  # MaskFormer's auxiliary losses fail without
                ).loss
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, self.cfg.SOLVER.CLIP_GRADIENTS.CLIP_VALUE)
            optimizer.step()

    def prepare_inference(self) -> None:
        self.model.eval().zero_grad()
        if self.model.config.model_type == "maskformer":  # Mask2Former needs every layer's masks
            self.model.config.use_auxiliary_loss = False

    def predict(self, path: str) -> object:
        return self._segment(*self._encode_images([path]))[0].cpu().numpy()

    def evaluate(self, dataset_dicts: Sequence[DatasetDict]) -> object:
        by_shape = defaultdict(list)
        for i, item in enumerate(dataset_dicts):
            with Image.open(item["file_name"]) as image:
                by_shape[self.input_size(image.size[::-1])].append(i)
        size = self.cfg.PARTS.TEST.BATCH if self.device.type == "cuda" else 1
        batches = [x[i : i + size] for x in by_shape.values() for i in range(0, len(x), size)]
        loader: DataLoader[Any] = DataLoader(
            dataset_dicts,  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=self._encode_dataset_dicts,
            num_workers=self.loader.num_workers,
            pin_memory=self.loader.pin_memory,
        )
        class_count = len(self.labels.parts)
        confusion = torch.zeros((class_count + 1) * class_count, device=self.device)
        for pixels, sizes, ground_truths in loader:
            for ids, ground_truth in zip(self._segment(pixels, sizes), ground_truths, strict=True):
                pairs = ground_truth.to(self.device, non_blocking=True).long() * class_count + ids
                confusion += pairs.flatten().bincount(minlength=len(confusion))
        return confusion.cpu()

    def _freeze_backbone(self) -> None:
        backbone = self.model.train().model.pixel_level_module.encoder
        norms = [module for module in backbone.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():  # calibrate the norms, so that activations stay finite
            backbone(torch.randn(2, 3, 128, 128, device=self.device))
        stages = [backbone.embedder, *backbone.encoder.stages]
        for module in (*norms, *stages[: self.cfg.MODEL.BACKBONE.FREEZE_AT]):
            module.eval().requires_grad_(False)

    @torch.no_grad()
    def _segment(self, pixels: torch.Tensor, sizes: list[tuple[int, int]]) -> list[torch.Tensor]:
        with self._autocast(training=False):
            outputs = self.model(pixel_values=pixels.to(self.device, non_blocking=True))
            return self.processor.post_process_semantic_segmentation(outputs, target_sizes=sizes)

    def _encode_crops(self, samples: list[dict[str, torch.Tensor]]) -> dict[str, Any]:
        images, maps = ([sample[key] for sample in samples] for key in ("image", "parts"))
        return dict(self.processor(images, maps, do_resize=False, return_tensors="pt"))

    def _encode_images(self, paths: list[str]) -> tuple[torch.Tensor, list[tuple[int, int]]]:
        images = [Image.open(path).convert("RGB") for path in paths]
        sizes = [(image.height, image.width) for image in images]
        size = dict(zip(("height", "width"), self.input_size(sizes[0]), strict=True))
        return self.processor(images, size=size, return_tensors="pt")["pixel_values"], sizes

    def _encode_dataset_dicts(self, dataset_dicts: list[DatasetDict]) -> tuple[Any, ...]:
        ground_truths = [
            torch.from_numpy(x["masks"].read(self.labels)["parts"]) for x in dataset_dicts
        ]
        return *self._encode_images([x["file_name"] for x in dataset_dicts]), ground_truths

    def _autocast(self, training: bool) -> torch.autocast:
        enabled = self.cfg.PARTS.PRECISION == "auto" and supports_bf16(self.device.type, training)
        return torch.autocast(self.device.type, torch.bfloat16, enabled)
