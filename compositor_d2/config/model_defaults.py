"""The config keys under `MODEL.PARTS`."""

from detectron2.config import CfgNode


def build_model_defaults() -> CfgNode:
    model = CfgNode()

    # For MODEL.BACKBONE.NAME "TimmPartBackbone". MODEL.BACKBONE.FREEZE_AT counts the stem and
    # then stages, or the blocks of a plain ViT.
    timm = model.TIMM = CfgNode()
    timm.NAME = "resnet50.tv_in1k"
    timm.PRETRAINED = True
    # A local file of the pretrained weights, for machines that cannot reach the model hub.
    timm.FILE = ""
    timm.FROZEN = False
    # Adapt every linear layer by a trained update of this rank (LoRA); 0 for none.
    timm.LOW_RANK = 0
    # The largest probability of skipping a residual block in training (stochastic depth).
    timm.DROP_PATH = 0.0
    # Fold a ResNet's batch norms into its convolutions. Needs pretrained statistics.
    timm.FOLD_NORMS = True
    # 16 or 8 dilates the last stages of a convolutional backbone. Others keep their own stride.
    timm.OUTPUT_STRIDE = 32
    # Upsample a plain ViT's first two maps 4 and 2 times, for heads that expect fine stages.
    timm.PYRAMID = False

    # What a head of one level predicts: "parts" or "objects".
    model.LEVEL = "parts"
    # A meta-architecture of another project that reads and returns `sem_seg`, such as
    # "SemanticSegmentor". It builds the backbone and the head, and ours trains and runs it.
    model.HOST = ""

    # N and M of the paper. With 0, the count follows from the data or the checkpoint.
    model.QUERIES = CfgNode({"PARTS": 0, "OBJECTS": 0})

    # For MODEL.SEM_SEG_HEAD.NAME "PartCompositorHead". The MaskFormers take their sizes here too.
    compositor = model.COMPOSITOR = CfgNode()
    compositor.WIDTH = 256
    compositor.HEADS = 8
    compositor.FFN_WIDTH = 2048
    # Clustering and compositing layers. They visit the pixel maps in turn, coarsest first.
    compositor.LAYERS = 9
    # Self-attention layers on the coarsest pixel map. The paper has none; its code has six.
    compositor.CONTEXT_LAYERS = 0
    # The width of the fine map that masks are read from.
    compositor.MASK_WIDTH = 64
    # A cluster takes the "sum" of its members (Eq. 4) or their "mean", which suits any image size.
    compositor.UPDATE = "mean"
    # Which parts are composed: "hard" (most probable class is not no-object), "soft" or "none".
    compositor.FILTER = "hard"

    # The add-on that separates instances, beside any head.
    instance_head = model.INSTANCE_HEAD = CfgNode()
    # Resolved from the data and PARTS.INSTANCES, or from the checkpoint.
    instance_head.LEVELS = []
    instance_head.WIDTH = 128
    instance_head.LAYERS = 3
    # It works on the coarsest feature map up to this stride, and predicts at twice its resolution.
    instance_head.STRIDE = 16

    # How many pixel maps the layers of MaskFormer and Dual visit in turn, coarsest first.
    model.MASKFORMER = CfgNode({"MAPS": 1})

    # For the heads that classify every pixel: DeepLab, SegFormer, U-Net, FLOAT, BSANet and GMNet.
    dense = model.DENSE = CfgNode()
    dense.WIDTH = 256
    # The ASPP's dilations.
    dense.RATES = (6, 12, 18)
    # Or "SyncBN". LDF has this norm too.
    dense.NORM = "BN"
    dense.DROPOUT = 0.1

    # For "PartDeepSupervisionHead": the backbone's map (1 to 4) that learns parts, and how much.
    model.DEEP_SUPERVISION = CfgNode({"STAGE": 3, "WEIGHT": 0.4})

    # For OLAF's foreground, FLOAT and GMNet.
    object_model = model.OBJECT_MODEL = CfgNode()
    # A checkpoint or a pretrained name. With none, DeepLabv3+ is trained first by the same recipe,
    object_model.WEIGHTS = ""
    # with these overrides: [KEY, VALUE, ...].
    object_model.OPTS = []
    # It sees the main model's input at this scale. 0 is the ratio of their test sizes.
    object_model.SCALE = 0.0

    model.OLAF = _build_olaf_defaults()

    loss = model.LOSS = CfgNode()
    loss.CLASS_WEIGHT = 2.5
    loss.BCE_WEIGHT = 5.0
    loss.DICE_WEIGHT = 5.0
    loss.NO_OBJECT_WEIGHT = 0.1
    # MaskFormer's focal loss (alpha 0.25, gamma 2) instead of BCE.
    loss.FOCAL = False
    # The object loss's weight; the part loss has 1.
    loss.BETA = 0.5
    # For "PartCentroidHead", where CLASS_WEIGHT is that of the initial cross-entropy and BCE_WEIGHT
    # that of the final one: a class with under 1% of the pixels weighs its fraction^-power.
    loss.BALANCE_POWER = 0.5
    # Each class's fraction of the training pixels, resolved from the data.
    loss.CLASS_FRACTIONS = CfgNode({"PARTS": [], "OBJECTS": []})
    loss.INSTANCE_WEIGHT = 5.0
    # For FLOAT and GMNet. The released graph loss has no gradient, which 0 reproduces.
    loss.GRAPH_WEIGHT = 0.1
    # GMNet's loss on the objects that its parts add up to.
    loss.RECONSTRUCTION_WEIGHT = 1e-4
    return model


def _build_olaf_defaults() -> CfgNode:
    """For MODEL.META_ARCHITECTURE "OLAFSegmentor", with PARTS.MAPPER "OLAFMapper"."""
    olaf = CfgNode()
    olaf.FOREGROUND = True
    olaf.EDGES = True
    olaf.LDF = True

    # "canny", or the paper's "hed", whose weights come from the model hub or from HED_FILE.
    olaf.EDGE_DETECTOR = "canny"
    olaf.HED_FILE = ""
    # Channels that are read from PARTS.PRIORS.FOLDER: "foreground", "edges", or any new name.
    olaf.GIVEN = []

    # "mean", "random-2", "average-rgb-5", "random-5" or "adapt-n-freeze".
    olaf.ADAPTATION = "mean"
    # With new channels the warm-up is at least this long, up to a tenth of the run.
    olaf.WARMUP_EPOCHS = 5.0

    # 4 is the paper's form, and 8 the released code's.
    olaf.LDF_STRIDE = 4
    olaf.LDF_WIDTH = 256
    return olaf
