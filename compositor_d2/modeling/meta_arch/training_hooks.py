"""The methods through which a meta-architecture adjusts the trainer and the solver."""

from detectron2.config import CfgNode
from torch import nn


class TrainingHooks(nn.Module):
    """Each default changes nothing."""

    @classmethod
    def check_training_config(cls, cfg: CfgNode) -> None:
        """Raise `UserError` for an invalid config, before any object model is trained."""

    @classmethod
    def get_min_warmup_iters(cls, cfg: CfgNode) -> float:
        return 0

    @classmethod
    def freezes_backbone_during_warmup(cls, cfg: CfgNode) -> bool:
        """Whether the backbone's learning rate is 0 for `get_min_warmup_iters` iterations."""
        return False

    def prepare_training(self, cfg: CfgNode) -> None:
        """Fill caches once the weights are loaded. May set keys in `cfg` for the mapper."""

    def get_lr_factors(self, cfg: CfgNode) -> dict[nn.Parameter, float]:
        """Return factors on SOLVER.BASE_LR that replace the solver's own."""
        return {}
