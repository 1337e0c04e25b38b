"""The ONNX graph from an image to its label maps. Importing this needs the `export` extra."""

import json
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir
from torch import Tensor, nn

from ..layers.functional import resize
from ..modeling import PartSegmentor
from ..structures.input_size import SIZE_QUANTIZATION, InputSize
from ..utils.file_io import write_atomically
from ..utils.image_io import ALIASING_SCALE


def is_exported_onnx(path: Path) -> bool:
    """Whether `write_onnx` wrote the file. A tool such as a quantizer changes the producer."""
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        return False
    keys = {entry.key for entry in model.metadata_props}
    return model.producer_name == "pytorch" and keys >= {"part_names", "test_size"}


def write_onnx(model: PartSegmentor, path: Path) -> None:
    """Save the graph from "image", (H, W, C) uint8, to each level's (H, W) int32 class ids."""
    input_size, divisor = model.input_size, model.input_size.divisor
    side = input_size.round(input_size.nominal or 512)
    # Window attention pads and masks by the input's size, which tracing turns into constants.
    is_fixed = any(hasattr(module, "window_size") for module in model.modules())
    # Distinct example sizes keep the tracer from assuming that two of them are equal.
    size = (side, side) if is_fixed else (side + divisor + 1, side + 3 * divisor + 2)
    inputs = {"image": torch.zeros(*size, 3 + len(model.extra_inputs.names), dtype=torch.uint8)}
    if input_size.nominal and not is_fixed:
        inputs["template"] = torch.zeros(side + 2 * divisor, side + 5 * divisor)
    dynamic_sides = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        _ImageToLabelMaps(model).eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=model.postprocessor.levels,
        dynamic_shapes=None if is_fixed else dict.fromkeys(inputs, dynamic_sides),
        dynamo=True,
        # The optimizer merges the biases of convolutions that have the same input.
        optimize=False,
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    if "template" in inputs:
        _connect_template(graph)
    metadata = {
        "part_names": model.labels.parts.names,
        "object_names": model.labels.objects.names,
        "given_priors": model.extra_inputs.names,
        "fixed_size": size if is_fixed else None,
        "test_size": {"shortest": input_size.shortest, "longest": input_size.longest},
    }
    program.model.metadata_props.update({key: json.dumps(x) for key, x in metadata.items()})
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
        if node.attributes.get_int("antialias") and node.attributes.get_string("mode") == "cubic":
            # PyTorch's resizing of a ViT's position embedding; the exporter keeps ONNX's defaults.
            node.attributes.add(ir.AttrFloat32("cubic_coeff_a", -0.5))
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
    with write_atomically(path) as temporary_path:
        program.save(temporary_path, external_data=False)


class _ImageToLabelMaps(nn.Module):
    """`torch.export` cannot trace a network at a size that depends on tensor values.

    So the test size enters as the shape of `template`, and is returned as the last output.
    `_connect_template` then derives that input from that output.
    """

    def __init__(self, model: PartSegmentor) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, template: Tensor | None = None) -> tuple[Tensor, ...]:
        input_size, postprocessor = self.model.input_size, self.model.postprocessor
        size = image.shape[:2]
        sides = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in size])
        shape = tuple(map(input_size.round, size if template is None else template.shape))
        images = _resize_images(image[None].permute(0, 3, 1, 2).float(), shape)
        maps = postprocessor.compute_label_maps(self.model.predict(images).scores, size)
        outputs = tuple(maps[level][0].int() for level in postprocessor.levels)
        return outputs if template is None else (*outputs, _compute_test_size(sides, input_size))


def _connect_template(graph: ir.Graph) -> None:
    node = ir.node("ConstantOfShape", [graph.outputs.pop()])
    graph.append(node)
    graph.inputs[-1].replace_all_uses_with(node.outputs[0])
    graph.inputs.pop()
    graph.sort()


def _compute_test_size(sides: Tensor, input_size: InputSize) -> Tensor:
    """`InputSize.__call__` before its last rounding, in float64 so that ties round the same way."""
    sides = sides.double()
    limits = torch.tensor([input_size.shortest, input_size.longest], dtype=torch.float64)
    quantum = torch.tensor(input_size.nominal / SIZE_QUANTIZATION, dtype=torch.float64)
    factor = (limits / torch.stack([sides.min(), sides.max()])).min()
    return ((sides * factor / quantum).round().long().clamp(min=1) * quantum).long()


def _resize_images(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """`image_io.resize_image` for (1, C, H, W) floats."""
    rgb = images[:, :3]
    y_scale, x_scale = (
        torch.scalar_tensor(new) / torch.scalar_tensor(old)
        for new, old in zip(size, images.shape[2:], strict=True)
    )
    averaged = _average_areas(_average_areas(rgb, 2, size[0]), 3, size[1])
    aliases = torch.minimum(y_scale, x_scale) < ALIASING_SCALE
    rgb = torch.where(aliases, averaged, resize(rgb, size)).round()
    if images.shape[1] == 3:
        return rgb
    extra = images[:, 3:]
    for dim, new_length in enumerate(size, 2):
        # OpenCV's `INTER_NEAREST_EXACT` uses 16.16 fixed point, which decides the ties.
        length = images.shape[dim]
        stride = (length * 2**16 + new_length // 2) // new_length
        positions = torch.arange(new_length) * stride + (stride // 2 - length % 2)
        extra = extra.index_select(dim, (positions // 2**16).clamp(max=length - 1))
    return torch.cat([rgb, extra], 1)


def _average_areas(images: Tensor, dim: int, new_length: int) -> Tensor:
    """OpenCV's `INTER_AREA` along one axis, from differences of the cumulative sum."""
    length = images.shape[dim]
    # Each output pixel's start and end, in units of 1 / new_length input pixels.
    starts = torch.arange(new_length) * length
    sums = images.cumsum(dim)

    def integrate_to(positions: Tensor) -> Tensor:
        indices = (positions // new_length).clamp(max=length - 1)
        excess = ((indices + 1) * new_length - positions).float() / new_length
        excess = excess[:, None] if dim == 2 else excess
        return sums.index_select(dim, indices) - excess * images.index_select(dim, indices)

    return (integrate_to(starts + length) - integrate_to(starts)) * new_length / length
