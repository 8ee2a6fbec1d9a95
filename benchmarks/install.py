"""Install into clean environments outside the checkout, in a path with a space and an accent, and run there."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measured, show

CHECKOUT = Path(__file__).parents[1]


def _try(home: Path, requirement: str, *settings: str) -> None:
    subprocess.run([sys.executable, "-m", "venv", home / "env"], check=True)
    installing, _ = measured([home / "env/bin/python", "-m", "pip", "install", "--quiet", requirement], home)
    command = home / "env/bin/geodiffusion"
    measured([command, "init", "w", "--preset", "smoke"], home)
    running, _ = measured([command, "run", *(f"--set={setting}" for setting in settings)], home / "w")
    show(home.name, install_seconds=installing, smoke_seconds=running)


def main() -> None:
    """Both install the last commit."""
    with tempfile.TemporaryDirectory() as scratch:
        source = f"git+{CHECKOUT.as_uri()}".replace("file://", "file://localhost")  # Older pips want a host.
        measured([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", source], Path(scratch))
        _try(Path(scratch, "wheel, déjà vu"), str(next(Path(scratch).glob("*.whl"))))
    with tempfile.TemporaryDirectory() as scratch:
        _try(
            Path(scratch, "git with extras é"), f"geodiffusion[mmdet,dask] @ {source}", "faster_rcnn.mmdet=faster_rcnn"
        )


if __name__ == "__main__":
    main()
