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
from torch import Tensor, nn

from pdisco._support import files
from pdisco._support.errors import PdiscoError, nearest
from pdisco.features import backbones
from pdisco.model import Head, PDiscoFormer
from pdisco.parts.flags import Experience, experience_of
from pdisco.parts.names import PartNames, names_of

__all__ = [
    "FORMAT_VERSION", "HEADS", "WEIGHTS_FILE", "backbone_name", "check_version", "count_parts",
    "experience_of", "from_the_authors", "load", "locate", "names_of", "numbered", "read_settings",
    "save", "trained_state",
]  # fmt: skip


FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
HEADS = Path(__file__).parent.parent / "heads"

AUTHORS_HEAD = ("fc_landmarks.", "modulation.", "fc_class_landmarks.")


def check_version(version: int, where: Path) -> None:
    if not str(version).isdecimal():
        raise PdiscoError(f"{where} has the format version {version!r}, which is no whole number.")
    if int(version) > FORMAT_VERSION:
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
    check_version(settings.get("format_version", 0), folder / "config.json")
    return settings


def trained_state(model: PDiscoFormer) -> dict[str, Tensor]:
    """The tensors that training changes. The others come with the backbone's name."""
    state: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}
    if not isinstance(model.backbone, backbones.Transformer) and any(map(_in_backbone, state)):
        state = model.state_dict()  # With BatchNorm's running statistics.
    return {name: tensor.detach().cpu() for name, tensor in state.items()}


def _in_backbone(name: str) -> bool:
    return name.startswith("backbone.")


def save(model: PDiscoFormer, path: str | Path, experience: Experience | None = None) -> None:
    """Write a `.safetensors` file that `load` opens. A frozen backbone is only named in it."""
    if not isinstance(model, PDiscoFormer) or not isinstance(model.backbone, backbones.Backbone):
        raise PdiscoError(
            "save takes a pdisco.model.PDiscoFormer whose backbone is from pdisco.backbone(…)."
        )
    if (path := Path(path).expanduser()).suffix.lower() in (".pt", ".pth"):
        raise PdiscoError(f"{path} would be taken for a file of torch.save: name it .safetensors.")
    about = {
        "format_version": FORMAT_VERSION,
        "backbone": model.backbone.name,
        "image_size": model.image_size,
        "recipe": model.recipe,
        "modulation": model.head.modulation.kind,
        "classes": model.classes,
    }
    if getattr(model, "bfloat16", False):
        about["bfloat16"] = True
    if backbones.is_own(model.backbone.name):
        about["backbone_weights"] = backbones.weights_digest(model.backbone)
    tensors = {name: tensor.contiguous() for name, tensor in trained_state(model).items()}
    if model.start is not None:
        tensors["start"] = model.start.contiguous()
    if experience := experience or experience_of(model):
        tensors |= experience.tensors()
    files.write(path, to_safetensors(tensors, {"pdisco": json.dumps(about)}))


def load(
    source: str | Path | PDiscoFormer, backbone: nn.Module | str | None = None
) -> PDiscoFormer:
    """Open a model, in eval mode and on the CPU.

    `source` is a run folder, a weights file (ours, or the authors' `.safetensors` or `.pt`), a hub
    id, or a packaged head: `flowers`, `birds` or `critters`. With `-tv` or `-concentration` after
    it, a head was trained under that prior at its published weight, and with `-v1` by version 1 of
    `fast`.

    A model on a backbone of your own needs that `backbone` again, as a module or as
    `module:function`: no code that a file names is ever run.
    """
    if isinstance(source, PDiscoFormer):
        return source.eval()
    path = locate(source)
    try:
        tensors, about = _read(path)
        if about:
            check_version(about["format_version"], path)
        model = _ours(tensors, about, backbone) if about else from_the_authors(tensors)
        if path.name == WEIGHTS_FILE:
            vars(model)["names"] = PartNames.read(path.parent, model.head.parts)
        return model.eval()
    except PdiscoError:
        raise
    except Exception as error:  # A file can be wrong in as many ways as there are readers.
        raise PdiscoError(
            f"{path} is cut short, or holds no PDiscoFormer weights ({type(error).__name__})."
        ) from error


def backbone_name(source: str | Path) -> str:
    """That which a model names, without making it. It is empty for a file that is not ours."""
    try:
        return (_read(locate(source))[1] or {}).get("backbone", "")
    except Exception:  # `load` will say what is wrong.
        return ""


def count_parts(file: Path) -> int:
    """K. A backbone of the user's own is not needed for that."""
    if backbones.is_own(backbone_name(file)):
        return len(_read(file)[0]["head.prototypes"]) - 1
    return load(file).head.parts


def locate(source: str | Path) -> Path:
    """The weights file behind anything that `load` opens."""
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
    is_a_path = path.parent.name == "runs" or path.parent.exists()
    if not is_hub_id or is_a_path or path.suffix in (".pt", ".safetensors"):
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
        content = torch.load(path, map_location="cpu", weights_only=True)
        return content.get("model_state", content), None
    with safe_open(path, "pt") as file:
        about = json.loads((file.metadata() or {}).get("pdisco", "null"))
        # Copies, as Windows cannot replace a file while tensors are mapped from it.
        return {name: file.get_tensor(name).clone() for name in file.keys()}, about  # noqa: SIM118


def _ours(
    tensors: dict[str, Tensor], about: dict[str, Any], given: nn.Module | str | None
) -> PDiscoFormer:
    backbone = _backbone_of(about, given, is_trained=any(map(_in_backbone, tensors)))
    if tensors["head.prototypes"].shape[1] == 2 * backbone.width:
        backbone = backbones.create(about["backbone"], as_cnn=True)
    if any(map(_in_backbone, tensors)):
        backbone.unfreeze(about["image_size"])
    parts = len(tensors["head.prototypes"]) - 1
    head = Head(backbone.width, parts, len(about["classes"]), about["modulation"])
    model = PDiscoFormer(backbone, head, about["classes"], about["image_size"], about["recipe"])
    model.start = tensors.pop("start", None)
    vars(model).update(experience=Experience.taken_from(tensors), bfloat16="bfloat16" in about)
    trained = {name: tensors[name] for name, p in model.named_parameters() if p.requires_grad}
    model.load_state_dict(model.state_dict() | tensors | trained)
    return model


def _backbone_of(
    about: dict[str, Any], given: nn.Module | str | None, is_trained: bool
) -> backbones.Backbone:
    name = about["backbone"]
    if not backbones.is_own(name):
        if given is not None:
            raise PdiscoError(f"This model was trained on {name}, so leave backbone out.")
        backbones.check_name(name)
        return backbones.create(name)
    if given is None and backbones.is_code(name):
        raise PdiscoError(
            f"This model was trained on a backbone of your own, {name}. Opening a model runs no "
            "code that it names, so give that as backbone: the module, or module:function."
        )
    backbone = backbones.backbone(name if given is None else given, about["image_size"])
    if not is_trained and backbones.weights_digest(backbone) != about.get("backbone_weights"):
        raise PdiscoError(f"The backbone does not have the weights that {name} had in training.")
    return backbone


def numbered(count: int) -> list[str]:
    """Class names for a file that has none."""
    return [f"class {i}" for i in range(count)]


def from_the_authors(tensors: dict[str, Tensor]) -> PDiscoFormer:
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
