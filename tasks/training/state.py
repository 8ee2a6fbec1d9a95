"""The state of an unfinished training: the last two saves, each named by its step and its checksum."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from detection.base.files import atomic_write
from tasks.engine.progress import PREFIX


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def save_checkpoint(folder: Path, step: int, tensors: Mapping[str, Tensor]) -> None:
    earlier = [path for path in sorted(folder.glob("*.safetensors")) if int(path.name.split("-")[0]) < step]
    with atomic_write(folder / "newest") as partial:
        save_file({key: value.contiguous() for key, value in tensors.items()}, partial)
    newest = (folder / "newest").replace(folder / f"{step:09d}-{_checksum(folder / 'newest')}.safetensors")
    for path in set(folder.glob("*.safetensors")) - {newest, *earlier[-1:]}:
        path.unlink()


def load_checkpoint(folder: Path) -> dict[str, Tensor] | None:
    """The newest that is whole. Storage that loses power can tear a file that already has its name."""
    for path in sorted(folder.glob("*.safetensors"), reverse=True):
        if path.stem.endswith(_checksum(path)):
            return load_file(path)
        print(f"{PREFIX}passing over the torn checkpoint {path.name}", flush=True)
    return None
