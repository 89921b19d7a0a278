"""The weights that the paper's authors released."""

import math

from timm.models import VisionTransformer
from torch import Tensor

from pdisco.features import backbones
from pdisco.model import Head, PDiscoFormer

AUTHORS_HEAD = ("fc_landmarks.", "modulation.", "fc_class_landmarks.")


def numbered(count: int) -> list[str]:
    """Class names for a file that has none."""
    return [f"class {i}" for i in range(count)]


def build(tensors: dict[str, Tensor]) -> PDiscoFormer:
    """The authors' files hold a whole ViT, whose architecture follows from its shapes."""
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    registers = tensors["reg_token"].shape[1] if "reg_token" in tensors else 0
    side = math.isqrt(tensors["pos_embed"].shape[1])
    net = VisionTransformer(
        img_size=side * patch,
        patch_size=patch,
        embed_dim=width,
        depth=sum(name.endswith(".attn.qkv.weight") for name in tensors),
        num_heads=width // 64,
        init_values=1e-5 if "blocks.0.ls1.gamma" in tensors else None,
        reg_tokens=registers,
        no_embed_class=side**2 == tensors["pos_embed"].shape[1],
        num_classes=0,
        dynamic_img_size=True,
    )
    net.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(AUTHORS_HEAD)})
    prototypes, classifier = tensors["fc_landmarks.weight"], tensors["fc_class_landmarks.weight"]
    head = Head(width, len(prototypes) - 1, len(classifier), "joint")
    modulation = {name: tensors[name].T for name in ("modulation.weight", "modulation.bias")}
    head.load_state_dict(
        modulation | {"prototypes": prototypes.flatten(1), "classifier": classifier}
    )
    backbone = backbones.Transformer("the authors' ViT", net)
    return PDiscoFormer(backbone, head, numbered(len(classifier)), side * patch, "paper")
