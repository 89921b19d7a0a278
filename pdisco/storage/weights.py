"""Saving and loading models, ours and the authors'. Loading never runs code from a file."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import save as to_safetensors
from torch import Tensor

from pdisco._support import files
from pdisco._support.errors import PdiscoError, nearest
from pdisco.features import backbones
from pdisco.model import Head, PDiscoFormer
from pdisco.storage import authors
from pdisco.storage.experience import Experience
from pdisco.storage.names import PartNames

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
HEADS = Path(__file__).parent.parent / "heads"


def experience_of(model: PDiscoFormer) -> Experience | None:
    """`load` attaches this and the names to a model. The method itself knows of neither."""
    return getattr(model, "experience", None)


def names_of(model: PDiscoFormer) -> PartNames:
    return getattr(model, "names", None) or PartNames(model.head.parts)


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
    state: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}
    if isinstance(model.backbone, backbones.ConvNet) and any(map(_in_backbone, state)):
        state = model.state_dict()  # With BatchNorm's running statistics.
    return {name: tensor.detach().cpu() for name, tensor in state.items()}


def _in_backbone(name: str) -> bool:
    return name.startswith("backbone.")


def save(model: PDiscoFormer, path: Path, experience: Experience | None = None) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "backbone": model.backbone.name,
        "image_size": model.image_size,
        "recipe": model.recipe,
        "modulation": model.head.modulation.kind,
        "classes": model.classes,
    }
    tensors = {name: tensor.contiguous() for name, tensor in trained_state(model).items()}
    if model.start is not None:
        tensors["start"] = model.start.contiguous()
    if experience := experience or experience_of(model):
        tensors |= experience.tensors()
    files.write(path, to_safetensors(tensors, {"pdisco": json.dumps(about)}))


def load(source: str | Path | PDiscoFormer) -> PDiscoFormer:
    """Open a model, in eval mode and on the CPU.

    `source` is a run folder, a weights file (ours, or the authors' `.safetensors` or `.pt`), a hub
    id, or a packaged head: `flowers`, `birds` or `critters`. With `-tv` or `-concentration` after
    it, a head was trained under that prior at its published weight.
    """
    if isinstance(source, PDiscoFormer):
        return source.eval()
    path = locate(source)
    try:
        tensors, about = _read(path)
        if about:
            check_version(about["format_version"], path)
        model = _ours(tensors, about) if about else authors.build(tensors)
        if path.name == WEIGHTS_FILE:
            vars(model)["names"] = PartNames.read(path.parent, model.head.parts)
        return model.eval()
    except PdiscoError:
        raise
    except Exception as error:  # A file can be wrong in as many ways as there are readers.
        raise PdiscoError(
            f"{path} is cut short, or holds no PDiscoFormer weights ({type(error).__name__})."
        ) from error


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
        return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118


def _ours(tensors: dict[str, Tensor], about: dict[str, Any]) -> PDiscoFormer:
    # timm reads some names as addresses of other files, so only its own list is trusted.
    backbones.check_name(about["backbone"])
    backbone = backbones.create(about["backbone"])
    if tensors["head.prototypes"].shape[1] == 2 * backbone.width:
        backbone = backbones.create(about["backbone"], as_cnn=True)
    if any(map(_in_backbone, tensors)):
        backbone.unfreeze(about["image_size"])
    parts = len(tensors["head.prototypes"]) - 1
    head = Head(backbone.width, parts, len(about["classes"]), about["modulation"])
    model = PDiscoFormer(backbone, head, about["classes"], about["image_size"], about["recipe"])
    model.start = tensors.pop("start", None)
    vars(model)["experience"] = Experience.taken_from(tensors)
    trained = {name: tensors[name] for name, p in model.named_parameters() if p.requires_grad}
    model.load_state_dict(model.state_dict() | tensors | trained)
    return model
