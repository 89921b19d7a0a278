"""Set up .venv with the library, the book and the tests. `make install` runs this.

It uses only what old Pythons have, so that it can tell them that they are too old.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
OLDEST = (3, 11)
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def python_in(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def is_of_this_python(venv: Path) -> bool:
    try:
        version = subprocess.check_output([python_in(venv), "-c", "import sys; print(sys.version)"])
    except (OSError, subprocess.CalledProcessError):
        return False
    return version.split() == sys.version.encode().split()


def create(venv: Path) -> None:
    """An environment that another Python left half installed is replaced, if it is our own."""
    command = [sys.executable, "-m", "venv", str(venv)]
    if (venv / "pyvenv.cfg").exists() and not is_of_this_python(venv):
        if venv.resolve() != ROOT / ".venv" or (venv / ".installed").exists():
            print(f"Keeping {venv}, which is of another Python. To change that, delete it first.")
            return
        print(f"Replacing {venv}, which another Python began.")
        command.append("--clear")
    if subprocess.call(command):
        sys.exit(
            "Python could not make an environment. On Debian or Ubuntu: apt install python3-venv"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Set up an environment for pdisco.")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv")
    parser.add_argument("--cpu", action="store_true", help="PyTorch without its CUDA libraries")
    arguments = parser.parse_args()
    if sys.version_info[:2] < OLDEST:
        sys.exit(
            f"pdisco needs Python 3.11 or later, and this is {sys.version.split()[0]}. Name a "
            "newer one, as in `make install PYTHON=python3.12`, or use conda and environment.yml."
        )
    create(arguments.venv)
    installs = [["--editable", f"{ROOT}[book,test]"]]
    # Only on Linux does the usual PyTorch bring CUDA along.
    if sys.platform == "linux" and arguments.cpu:
        # The pip of Debian 12 discards some wheels of that index: pypa/pip#12038.
        installs[:0] = [["--upgrade", "pip"], ["--index-url", CPU_BUILDS, "torch", "torchvision"]]
    elif sys.platform == "linux" and not shutil.which("nvidia-smi"):
        print("No NVIDIA GPU is in sight: `make install TORCH=cpu` leaves out gigabytes of CUDA.")
    for what in installs:
        if status := subprocess.call([python_in(arguments.venv), "-m", "pip", "install", *what]):
            sys.exit(status)
    (arguments.venv / ".installed").touch()


if __name__ == "__main__":
    main()
