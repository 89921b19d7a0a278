"""The explorer. Python sends each photo's logits and votes; `static/explorer.js` does the rest."""

import base64
import io
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import anywidget
import torch
import traitlets
from PIL import Image, ImageOps
from sklearn import datasets

from pdisco._support import files
from pdisco._support.errors import PdiscoError, explained
from pdisco._support.progress import say
from pdisco.data import views
from pdisco.data.finding import collect
from pdisco.data.photos import BadPhoto, mention_pages, open_photo, to_rgb
from pdisco.display import palette
from pdisco.model import PDiscoFormer, similarity
from pdisco.scoring import edges, flags
from pdisco.storage import weights

STATIC = Path(__file__).parent / "static"
EXAMPLE_PHOTO = Path(datasets.__file__).parent / "images" / "flower.jpg"
BOTH_PRIORS = {"total variation": "flowers-tv", "concentration": "flowers-concentration"}
MAX_PHOTOS, KEPT_SIDE, SHOWN_SIDE = 24, 2048, 448

Source = PDiscoFormer | str | Path
Photo = Image.Image | str | Path


class Explorer(anywidget.AnyWidget):
    """A widget in a live notebook, and the same view as self-contained HTML everywhere else."""

    _esm = (STATIC / "explorer.js").read_text(encoding="utf-8")
    _css = (STATIC / "explorer.css").read_text(encoding="utf-8")
    data: Any = traitlets.Dict({"models": [], "photos": []}).tag(sync=True)
    runs: Any = traitlets.List([]).tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self._models: list[PDiscoFormer] = []
        self._identities: list[str] = []
        self._photos: list[Image.Image] = []
        self._features: dict[tuple[int, str, int], torch.Tensor] = {}
        self._upload = bytearray()
        self.runs = finished_runs()
        self.on_msg(self._receive)

    def add_model(self, source: Source, name: str) -> None:
        model = weights.load(source)
        name = _unused(name, [about["name"] for about in self.data["models"]])
        names = weights.names_of(model)
        colours = palette.colours(names.parts)[[*(names.merged[1:] - 1), -1]].tolist()
        groups = list(zip(names.legend.values(), names.groups.values(), strict=True))
        parts = {"titles": names.titles, "colours": colours, "groups": groups}
        models = [*self.data["models"], {"name": name, "classes": model.classes} | parts]
        photos = [
            photo | {"results": [*photo["results"], self._result(model, i)]}
            for i, photo in enumerate(self.data["photos"])
        ]
        self._models.append(model)
        self._identities.append(_identity(model))
        self.data = {"models": models, "photos": photos}

    def add_photo(self, photo: Image.Image, name: str) -> None:
        mention_pages(name, photo.info.get("pages", 1))
        photo = to_rgb(photo)
        photo.thumbnail((KEPT_SIDE, KEPT_SIDE))
        self._photos.append(photo.copy())
        photo.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        taken = [entry["name"] for entry in self.data["photos"]]
        entry = {
            "name": _unused(name.encode(errors="replace").decode(), taken),
            "source": _address(photo, "jpeg"),
            "results": [self._result(model, len(self._photos) - 1) for model in self._models],
        }
        self.data = self.data | {"photos": [*self.data["photos"], entry]}

    @torch.no_grad()
    def _result(self, model: PDiscoFormer, photo: int) -> dict[str, Any]:
        backbone, head = model.backbone, model.head
        key = (photo, backbone.fingerprint, model.image_size)
        if key not in self._features:
            pixels = views.whole_photo(self._photos[photo], model.image_size, backbone.stride)
            self._features[key] = backbone(backbone.normalise(pixels.to(head.prototypes))[None])
        z = self._features[key].to(head.prototypes)
        logits = similarity(z, head.prototypes)[0].permute(1, 2, 0).cpu().numpy()
        maps, vectors, _ = head(z)
        refined = edges.snap(self._photos[photo], maps[0].cpu().numpy(), self._shown_size(photo))
        has_object = bool((maps.argmax(1) < head.parts).any())
        return {
            "refined": _address(Image.fromarray(refined), "png"),
            "flags": flags.flags(model, z, maps, has_object),
            "rows": z.shape[2],
            "columns": z.shape[3],
            "logits": base64.b64encode(logits.astype("<f4").tobytes()).decode(),
            "votes": head.part_scores(vectors)[0].cpu().double().round(decimals=3).tolist(),
        }

    def _shown_size(self, photo: int) -> tuple[int, int]:
        width, height = self._photos[photo].size
        scale = SHOWN_SIDE / max(width, height)
        return math.ceil(width * scale), math.ceil(height * scale)

    def _receive(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        self.send({"heard": True})
        if "list" in message:
            self.runs = finished_runs()
            return
        if "upload" in message:
            self._upload[message["start"] :] = buffers[0]
            if len(self._upload) < message["size"]:
                return
        name = message.get("upload") or message["open"].strip().strip("\"'")
        try:
            with explained():
                if "upload" in message:
                    self.add_photo(open_photo(io.BytesIO(self._upload), name=name), name)
                    self.send({"status": ""})
                else:
                    self.send({"status": "", "show": self._open(name)})
        except PdiscoError as error:
            self.send({"status": str(error)})
        except Exception as error:  # A widget's errors show nowhere else.
            self.send({"status": f"{name} could not be opened: {error!r}"})

    def _open(self, typed: str) -> int:
        """The model's place in the list, which it joins unless it is there already."""
        if not typed:
            raise PdiscoError("Pick a run from the list, or type its folder.")
        model = weights.load(_from_here_or_above(typed))
        if _identity(model) not in self._identities:
            self.add_model(model, Path(typed).name)
        return self._identities.index(_identity(model))

    def to_html(self) -> str:
        """The explorer as an HTML fragment that needs no kernel and no network."""
        # With `<` escaped, no name can close the script.
        data, name = json.dumps(self.data).replace("<", "\\u003c"), f"pdisco-{uuid4().hex}"
        style, script = ((STATIC / f"explorer.{kind}").read_text("utf-8") for kind in ("css", "js"))
        call = f'render({{model: {{get: () => ({data})}}, el: document.getElementById("{name}")}})'
        return (
            f'<style>{style}</style><div id="{name}">The explorer needs JavaScript.</div>'
            f'<script type="module">{script}\n{call}</script>'
        )

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict, dict]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": "Explorer", "text/html": self.to_html()}, metadata


def _address(picture: Image.Image, kind: str) -> str:
    picture.save(encoded := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _starting_points() -> list[Path]:
    """A notebook's kernel runs in `notebooks/`, and training printed its folder from above that."""
    return [Path.cwd(), Path.cwd().parent]


def _from_here_or_above(source: Source) -> Source:
    if not isinstance(source, str | Path):
        return source
    found = (folder / source for folder in _starting_points() if len(Path(source).parts) > 1)
    return next((path for path in found if path.exists()), source)


def finished_runs() -> list[str]:
    """The folders under `runs/` that hold a model, newest first."""
    found = [
        (file.stat().st_mtime, file.parent.relative_to(folder).as_posix())
        for folder in _starting_points()
        for depth in ("*", "*/*")
        for file in folder.glob(f"runs/{depth}/{weights.WEIGHTS_FILE}")
    ]
    return list(dict.fromkeys(name for _, name in sorted(found, reverse=True)))


def _identity(model: PDiscoFormer) -> str:
    tensors = [tensor.tolist() for tensor in model.head.state_dict().values()]
    return files.digest(
        model.backbone.name, model.image_size, model.classes, tensors, weights.names_of(model)
    )


def _unused(name: str, taken: list[str]) -> str:
    numbered = (f"{name} ({number})" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def explore(
    model_or_models: Source | Iterable[Source] | Mapping[str, Source] | None = None,
    photos: Photo | Iterable[Photo] | Mapping[str, Photo] | None = None,
) -> Explorer:
    """Show the parts that one or more models find in some photos, as a widget.

    A model is anything that `load` opens; by default the flower heads under both priors. Photos
    are files, folders or Pillow images; the first 24 are shown. Mappings give either their names.
    """
    explorer = Explorer()
    with explained():
        found = _photos(EXAMPLE_PHOTO if photos is None else photos)
        models = BOTH_PRIORS if model_or_models is None else model_or_models
        for name, source in _named(models, "model"):
            explorer.add_model(_from_here_or_above(source), name)
        if len(found) > MAX_PHOTOS:
            say(f"Showing the first {MAX_PHOTOS} of {len(found)} photos.")
        for name, photo in found[:MAX_PHOTOS]:
            try:
                explorer.add_photo(open_photo(photo) if isinstance(photo, Path) else photo, name)
            except BadPhoto as error:
                say(f"Skipped: {error}")
    if not (explorer.data["models"] and explorer.data["photos"]):
        raise PdiscoError("The explorer needs at least one model and one readable photo.")
    return explorer


def _named(items: Any, kind: str) -> list[tuple[str, Any]]:
    if isinstance(items, Mapping):
        return [(str(name), item) for name, item in items.items()]
    several = isinstance(items, Iterable) and not isinstance(items, str)
    return [
        (Path(item).name if isinstance(item, str | os.PathLike) else f"{kind} {i}", item)
        for i, item in enumerate(items if several else [items], 1)
    ]


def _photos(photos: Any) -> list[tuple[str, Image.Image | Path]]:
    found: list[tuple[str, Image.Image | Path]] = []
    for name, item in _named(photos, "photo"):
        if isinstance(item, Image.Image):
            found.append((name, ImageOps.exif_transpose(item)))
        elif (path := Path(item).expanduser()).is_dir():
            found += [(str(photo.relative_to(path)), photo) for photo in collect(path)]
        else:
            found.append((name, path))
    return found
