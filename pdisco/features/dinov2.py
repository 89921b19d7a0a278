"""DINOv2 as its makers publish it, in the layout of `transformers`, converted for timm."""

import torch
from torch import Tensor

# The hub's names, with timm's architecture for each.
DINOV2 = {
    f"facebook/dinov2-{kind}{size}": f"vit_{size}_patch14{registers}_dinov2"
    for kind, registers in [("", ""), ("with-registers-", "_reg4")]
    for size in ("small", "base", "large")
}
DINOV2_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename DINOv2's tensors from the layout of `transformers` to timm's."""
    renamed = {}
    for key, tensor in weights.items():
        if ".query." in key:
            parts = [weights[key.replace("query", part)] for part in ("query", "key", "value")]
            key, tensor = key.replace("attention.attention.query", "attn.qkv"), torch.cat(parts)
        elif ".attention.attention." in key or "mask_token" in key:
            continue
        for old, new in DINOV2_NAMES.items():
            key = key.replace(old, new)
        renamed[key] = tensor
    if "reg_token" in renamed:
        # With registers, timm keeps no position for the class token, so the token absorbs it.
        positions = renamed["pos_embed"]
        renamed["cls_token"] = renamed["cls_token"] + positions[:, :1]
        renamed["pos_embed"] = positions[:, 1:]
    return renamed
