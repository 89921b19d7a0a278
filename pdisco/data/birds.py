"""CUB-200-2011 (Wah and others) and NABirds (Van Horn and others), which share their tables."""

import re
from collections import defaultdict
from pathlib import Path

from pdisco.data.samples import Dataset, Sample


def _rows(path: Path) -> list[list[str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.strip().split(maxsplit=1) for line in lines if line.strip()]


def read(name: str, root: Path) -> Dataset:
    tables = ("images", "image_class_labels", "train_test_split", "bounding_boxes", "classes")
    paths, class_of, training, boxes, names = (dict(_rows(root / f"{t}.txt")) for t in tables)
    keypoints = defaultdict(list)
    for photo, row in _rows(root / "parts" / "part_locs.txt"):
        keypoints[photo].append(tuple(map(float, row.split())))  # id, x, y, visible

    class_ids = sorted({class_of[photo] for photo in paths}, key=int)
    labels = {class_id: label for label, class_id in enumerate(class_ids)}
    train: list[Sample] = []
    test: list[Sample] = []
    for photo, path in paths.items():
        sample = Sample(
            root / "images" / path,
            labels[class_of[photo]],
            keypoints=tuple(row[1:] for row in sorted(keypoints[photo])),
            box=tuple(map(float, boxes[photo].split())),
        )
        (train if training[photo] == "1" else test).append(sample)
    classes = [re.sub(r"^\d+\.", "", names[i]).replace("_", " ") for i in class_ids]
    points = [point for _, point in _rows(root / "parts" / "parts.txt")]
    pairs = {
        f"{limb}s": [points.index(f"left {limb}"), points.index(f"right {limb}")]
        for limb in ("wing", "leg")
        if f"left {limb}" in points
    }
    return Dataset(name, classes, train, [], test, pairs=pairs)
