"""Convert the predictor's outputs to Detectron2's model output format."""

from typing import Any

import torch
from detectron2.structures import Boxes, Instances

from ...structures.instances import InstanceSet
from ...structures.label_space import LEVELS, LabelSpace


def convert_to_detectron2(
    output: dict[str, Any], labels: LabelSpace, sem_seg_level: str
) -> dict[str, Any]:
    """Return the (H, W) int64 label maps, a one-hot `sem_seg`, and the objects' `instances`."""
    result = {level: output[level].long() for level in LEVELS if level in output}
    label_map = result[sem_seg_level]
    one_hot = label_map.new_zeros(len(labels[sem_seg_level]), *label_map.shape, dtype=torch.uint8)
    result["sem_seg"] = one_hot.scatter_(0, label_map[None], 1)
    if "instance_sets" in output:
        result["instances"] = build_instances(output["instance_sets"]["objects"], label_map.device)
    return result


def build_instances(instance_set: InstanceSet, device: torch.device) -> Instances:
    id_map = torch.from_numpy(instance_set.ids).to(device)
    ids = torch.arange(1, len(instance_set) + 1, dtype=id_map.dtype, device=device)
    return Instances(
        tuple(id_map.shape),
        pred_masks=id_map == ids[:, None, None],
        pred_boxes=Boxes(torch.tensor(instance_set.boxes, dtype=torch.float32, device=device)),
        pred_classes=torch.tensor(instance_set.classes, dtype=torch.int64, device=device),
        scores=torch.tensor(instance_set.scores, dtype=torch.float32, device=device),
    )
