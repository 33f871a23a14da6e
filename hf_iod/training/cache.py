"""Tensors kept on disk under a size limit, so that memory does not grow with the dataset."""

import hashlib
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from hf_iod.scratch import ScratchFolder

_DISK_SHARE = 0.8  # of what is free when the cache opens


class TensorCache:
    """A full cache evicts only what this process wrote for earlier tasks, and has not read since.

    A task's own entries stay: its epochs read in a cycle, which defeats LRU.
    """

    def __init__(self, folder: Path, limit_bytes: int, writers: int = 1) -> None:
        self.folder = folder
        self._scratch = ScratchFolder(folder)  # for entries that are being written
        used = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        free = shutil.disk_usage(folder).free
        self._room = min(limit_bytes - used, int(free * _DISK_SHARE)) // writers
        self._in_use: dict[str, int] = {}  # bytes by key
        self._evictable: dict[str, int] = {}

    def start_task(self) -> None:
        self._evictable, self._in_use = self._evictable | self._in_use, {}

    def get(self, key: str, names: list[str] | None = None) -> dict[str, Tensor] | None:
        if size := self._evictable.pop(key, 0):
            self._in_use[key] = size
        try:
            with safe_open(self._path(key), "pt") as file:
                tensors = {name: file.get_tensor(name) for name in names or file.keys()}
                checksums = file.metadata() or {}
        except (OSError, SafetensorError):
            return None
        # After a crash, a file may have its full length and hold zeros.
        is_whole = tensors and all(_checksum(t) == checksums.get(n) for n, t in tensors.items())
        return tensors if is_whole else None

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        size = sum(tensor.nbytes + 256 for tensor in tensors.values())  # with room for the header
        while size > self._room and self._evictable:
            old, freed = self._evictable.popitem()
            with suppress(OSError):
                self._path(old).unlink()
                self._room += freed
        if size > self._room:
            return
        partial = self._scratch.path / key
        try:
            tensors = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
            save_file(tensors, partial, {name: _checksum(t) for name, t in tensors.items()})
            os.replace(partial, self._path(key))
            self._room -= size
            self._in_use[key] = size
        except (OSError, SafetensorError):  # the disk filled up after all
            self._room = 0
            with suppress(OSError):
                partial.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def _checksum(tensor: Tensor) -> str:
    return str(zlib.crc32(_bytes_of(tensor)))


def content_key(*parts: str | Tensor) -> str:
    """A key that changes with any of its parts, a tensor's shape included."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{tuple(part.shape)}".encode())
            digest.update(_bytes_of(part))
        else:
            digest.update(f"{len(part)}:{part}".encode())
    return digest.hexdigest()


def pack_maps(maps: list[Tensor]) -> dict[str, Tensor]:
    """One image's maps [C, H, W] in half precision, scaled so that none can overflow."""
    packed = {}
    for level, features in enumerate(reversed(maps)):
        scale = features.abs().amax().float().clamp(min=1e-20) / 1024
        packed[f"map{level}"] = (features.permute(1, 2, 0) / scale).half().contiguous()
        packed[f"scale{level}"] = scale
    return packed


def map_names(levels: int) -> list[str]:
    """What to read for the last `levels` maps."""
    return [f"{kind}{level}" for level in range(levels) for kind in ("map", "scale")]


def unpack_maps(packed: dict[str, Tensor], levels: int, device: torch.device) -> list[Tensor]:
    """The last maps, finest first, as [C, H, W]."""
    maps = []
    for level in reversed(range(levels)):
        features = packed[f"map{level}"].to(device).float()
        maps.append(features.mul_(packed[f"scale{level}"].to(device)).permute(2, 0, 1))
    return maps
