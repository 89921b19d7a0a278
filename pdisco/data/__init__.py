"""Data sets, read straight from their official layouts."""

from pathlib import Path

from pdisco import files
from pdisco.config import DATASETS, check_dataset
from pdisco.data import birds, critters, flowers, folder, partimagenet
from pdisco.data.download import REMOTES, download
from pdisco.data.samples import Dataset, Sample
from pdisco.errors import PdiscoError
from pdisco.progress import say

__all__ = ["Dataset", "Sample", "is_on_disk", "load"]

LAYOUTS = {
    "flowers": ("flowers-102", flowers.read),
    "cub": ("CUB_200_2011", birds.read),
    "nabirds": ("nabirds", birds.read),
    "partimagenet_ood": ("PartImageNet_OOD", partimagenet.read_ood),
    "partimagenet_seg": ("PartImageNet", partimagenet.read_seg),
}
BY_HAND = {
    "nabirds": "https://dl.allaboutbirds.org/nabirds",
    "partimagenet_ood": "https://huggingface.co/datasets/turkeyju/PartImageNet",
    "partimagenet_seg": "https://huggingface.co/datasets/turkeyju/PartImageNet",
}


def is_on_disk(name: str, data_dir: str | Path | None = None) -> bool:
    """Whether a named data set can be loaded with no download."""
    needed = [remote.gives for remote in REMOTES.get(name, [])] or [LAYOUTS[name][0]]
    return all((files.data_dir(data_dir) / path).exists() for path in needed)


def load(name: str, data_dir: str | Path | None = None) -> Dataset:
    """Load a data set by name, downloading it where that is possible, or a folder of photos."""
    check_dataset(name)
    if name not in DATASETS:
        return folder.read(Path(name).expanduser().resolve())
    if Path(name).is_dir():
        say(f"Using the data set {name}. For the folder of that name, write ./{name}")
    if name == "critters":
        return critters.read()

    subfolder, read = LAYOUTS[name]
    root = files.data_dir(data_dir) / subfolder
    if name in REMOTES:
        download(name, root.parent)
    elif not root.exists():
        raise PdiscoError(f"Fetch {name} from {BY_HAND[name]} and unpack it as {root}.")
    try:
        dataset = read(name, root)
    except FileNotFoundError as error:
        raise PdiscoError(f"{error.filename} is missing from the data set {name}.") from None
    except Exception as error:  # SciPy, JSON and the tables each fail in their own way.
        if isinstance(error, PdiscoError):
            raise
        raise PdiscoError(
            f"The annotations in {root} are damaged ({error!r}). Move that folder away, and "
            "fetch the data set again."
        ) from error
    for sample in dataset.train + dataset.val + dataset.test:
        for path in (sample.path, sample.mask and sample.mask.source):
            if isinstance(path, Path) and not path.exists():
                raise PdiscoError(f"{path} is listed in the annotations of {name}, but missing.")
    return dataset
