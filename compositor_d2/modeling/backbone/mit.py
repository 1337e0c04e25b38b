"""SegFormer's backbone MiT-B2 as the timm model `mit_b2`: PVTv2-B2 with narrower MLPs."""

import re
from typing import Any

import torch
from timm.models import build_model_with_cfg, register_model
from timm.models.pvt_v2 import PyramidVisionTransformerV2, checkpoint_filter_fn
from torch import Tensor, nn

default_cfgs = {  # timm looks for this name
    "mit_b2": {
        "hf_hub_id": "nvidia/mit-b2",
        "num_classes": 1000,
        "first_conv": "patch_embed.proj",
        "classifier": "head",
    }
}

# Maps the model hub's tensor names to NVlabs', which timm's filter accepts.
_RENAMES: dict[str, Any] = {
    r"^segformer\.encoder\.": "",
    r"^patch_embeddings\.(\d)": lambda match: f"patch_embed{int(match[1]) + 1}",
    r"^block\.(\d)": lambda match: f"block{int(match[1]) + 1}",
    r"^layer_norm\.(\d)": lambda match: f"norm{int(match[1]) + 1}",
    r"layer_norm_?": "norm",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.self": "attn",
    r"\.query\.": ".q.",
    r"\.dense(\d)": r".fc\1",
    r"^classifier": "head",
}


@register_model
def mit_b2(pretrained: bool = False, **options: Any) -> nn.Module:
    options.setdefault("drop_path_rate", 0.1)
    return build_model_with_cfg(
        PyramidVisionTransformerV2,
        "mit_b2",
        pretrained,
        pretrained_filter_fn=_convert_state_dict,
        depths=(3, 4, 6, 3),
        embed_dims=(64, 128, 320, 512),
        num_heads=(1, 2, 5, 8),
        mlp_ratios=(4, 4, 4, 4),
        **options,
    )


def _convert_state_dict(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".key." in name]:
        pair = [renamed.pop(name), renamed.pop(name.replace(".key.", ".value."))]
        renamed[name.replace(".key.", ".kv.")] = torch.cat(pair)
    return checkpoint_filter_fn(renamed, model)
