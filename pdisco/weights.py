"""Saving and loading models, ours and the authors'. Loading never runs code from a file."""

import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import save as to_safetensors
from timm.models import VisionTransformer
from torch import Tensor

from pdisco import backbones, files
from pdisco.config import nearest
from pdisco.errors import PdiscoError
from pdisco.model import Head, PDiscoFormer

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
HEADS = Path(__file__).parent / "heads"
AUTHORS_HEAD = ("fc_landmarks.", "modulation.", "fc_class_landmarks.")


def check_version(version: int, where: Path) -> None:
    if version > FORMAT_VERSION:
        raise PdiscoError(
            f"{where} has format version {version}, and this pdisco reads up to {FORMAT_VERSION}. "
            "Upgrade pdisco."
        )


def read_settings(folder: Path) -> dict[str, Any]:
    """A run folder's config.json, if its format is one that this version knows."""
    try:
        settings = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        raise PdiscoError(f"{folder} is not a run folder: no readable config.json.") from None
    check_version(settings.get("format_version", 0), folder)
    return settings


def trained_state(model: PDiscoFormer) -> dict[str, Tensor]:
    """The tensors that training changes. The others come with the backbone's name."""
    return {name: p.detach().cpu() for name, p in model.named_parameters() if p.requires_grad}


def save(model: PDiscoFormer, path: Path) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "backbone": model.backbone.name,
        "image_size": model.image_size,
        "recipe": model.recipe,
        "modulation": model.head.modulation.kind,
        "classes": model.classes,
    }
    tensors = {name: tensor.contiguous() for name, tensor in trained_state(model).items()}
    files.write(path, to_safetensors(tensors, {"pdisco": json.dumps(about)}))


def load(source: str | Path | PDiscoFormer) -> PDiscoFormer:
    """Open a model, in eval mode and on the CPU.

    `source` is a run folder, a weights file (ours, or the authors' `.safetensors` or `.pt`), a hub
    id, or a packaged head: `flowers`, `birds` or `critters`. With `-tv` or `-concentration` after
    it, a head is the ablation's under that prior.
    """
    if isinstance(source, PDiscoFormer):
        return source.eval()
    path = _locate(source)
    try:
        tensors, about = _read(path)
        if about:
            check_version(about["format_version"], path)
        return (_ours(tensors, about) if about else _authors(tensors)).eval()
    except PdiscoError:
        raise
    except Exception as error:  # A file can be wrong in as many ways as there are readers.
        raise PdiscoError(
            f"{path} is cut short, or holds no PDiscoFormer weights ({type(error).__name__})."
        ) from error


def numbered(count: int) -> list[str]:
    """Class names for a file that has none."""
    return [f"class {i}" for i in range(count)]


def _locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    packaged = {head.stem: head for head in HEADS.glob("*.safetensors")}
    if (path / "config.json").is_file():
        read_settings(path)
    for file in (path, path / WEIGHTS_FILE, packaged.get(str(source))):
        if file and file.is_file():
            return file
    if path.is_dir():
        raise PdiscoError(f"{path} holds no {WEIGHTS_FILE}. If it is a run, let it finish first.")
    is_hub_id = isinstance(source, str) and re.fullmatch(r"\w[\w-]*/\w[\w.-]*", source)
    if not is_hub_id or path.parent.exists() or path.suffix in (".pt", ".safetensors"):
        hint = nearest(source, packaged) if packaged and path.name == str(path) else ""
        raise PdiscoError(f"There is no model {source}. {hint}".strip())
    try:
        return Path(hf_hub_download(str(source), WEIGHTS_FILE))
    except Exception as error:
        raise PdiscoError(
            f"{source} is not on this disk, and the hub did not give it ({type(error).__name__}). "
            f"If it is a hub id, fetch its {WEIGHTS_FILE} and pass that file."
        ) from error


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    if path.suffix.lower() in (".pt", ".pth"):
        return torch.load(path, map_location="cpu", weights_only=True)["model_state"], None
    with safe_open(path, "pt") as file:
        about = json.loads((file.metadata() or {}).get("pdisco", "null"))
        return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118


def _ours(tensors: dict[str, Tensor], about: dict[str, Any]) -> PDiscoFormer:
    # timm reads some names as addresses of other files, so only its own list is trusted.
    backbones.check_name(about["backbone"])
    backbone = backbones.create(about["backbone"])
    if any(name.startswith("backbone.") for name in tensors):
        backbone.unfreeze(about["image_size"])
    parts = len(tensors["head.prototypes"]) - 1
    head = Head(backbone.width, parts, len(about["classes"]), about["modulation"])
    model = PDiscoFormer(backbone, head, about["classes"], about["image_size"], about["recipe"])
    model.load_state_dict(model.state_dict() | {n: tensors[n] for n in trained_state(model)})
    return model


def _authors(tensors: dict[str, Tensor]) -> PDiscoFormer:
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
