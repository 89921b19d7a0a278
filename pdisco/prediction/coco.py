"""The masks as COCO JSON: an annotation for each part that a photo shows, run-length encoded."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths

from pdisco._support import files
from pdisco.storage.names import PartNames

FILE = "coco.json"
INFO = {"description": "Parts found by pdisco. They are model-labelled."}


def is_ours(path: Path) -> bool:
    opening = json.dumps({"info": INFO})[:-1].encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


@contextmanager
def writer(out: Path, names: PartNames) -> Iterator[Callable[[Path, Image.Image], None]]:
    """Give a function that adds a photo with its labels. A category's id is its label."""
    categories = [{"id": numbers[0], "name": name} for name, numbers in names.groups.items()]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []

    def add(name: Path, labels: Image.Image) -> None:
        size = {"width": labels.width, "height": labels.height}
        file_name = os.fsencode(name.as_posix()).decode(errors="replace")
        images.append({"id": len(images) + 1, "file_name": file_name} | size)
        pixels = np.asfortranarray(labels)
        for label in names.legend:
            code = run_lengths.encode((pixels == label).view(np.uint8))
            if area := int(run_lengths.area(code)):
                ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": label}
                shape = {"area": area, "bbox": run_lengths.toBbox(code).tolist(), "iscrowd": 0}
                segmentation = code | {"counts": code["counts"].decode()}
                annotations.append(ids | shape | {"segmentation": segmentation})

    yield add
    content = {"info": INFO, "categories": categories, "images": images, "annotations": annotations}
    files.write(out / FILE, json.dumps(content))
