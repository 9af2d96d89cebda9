"""The orthogonal matrices by which rows are rotated, and OSCAR's checkpoints of them.

In a checkpoint of format_version 1, the KV heads of a layer share one matrix, [channels, channels].
In format_version 2, each has its own: [KV heads, channels, channels].
"""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rerail.lab.errors import LabError
from rerail.lab.kv.settings import Kind
from rerail.report import counted

_SHARED, _PER_HEAD = 1, 2  # format_version
_OBJECTIVES = {"k": "qqt_r_h_pbr", "v": "sst_r_h_pbr"}
_TOLERANCE = 0.02  # of R·Rᵀ against the identity; it lets through a matrix that was rounded to bfloat16
_REMEDY = "Fit rotations for this model with rerail lab calibrate."


class Fitted(NamedTuple):
    rotation: Tensor
    eigenvalues: Tensor


def hadamard(size: int) -> Tensor:
    if size.bit_count() != 1:
        raise LabError(f"A rotation needs heads whose size is a power of two, not {size}. Use the rotation none.")
    matrix = torch.ones(1, 1, dtype=torch.float64)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1, 1], [1, -1]]), matrix) / 2**0.5
    return matrix


def fit(target: Tensor) -> Fitted:
    """U·H·P: into the target's eigenbasis, spread over all channels, and dealt out to groups in bit-reversed order.

    A stack of targets, one for each KV head, gives a stack of rotations.
    """
    size = target.shape[-1]
    eigenvalues, basis = torch.linalg.eigh((target + target.mT) / 2)
    ranks = [int(f"{column:0{size.bit_length() - 1}b}"[::-1], 2) for column in range(size)]
    rotation = (basis @ hadamard(size))[..., [size - 1 - rank for rank in ranks]]
    return Fitted(rotation.float(), eigenvalues.float())


def save(folder: Path, kind: Kind, layers: Sequence[Fitted]) -> Path:
    per_head = layers[0].rotation.ndim == 3
    checkpoint = {
        "format_version": _PER_HEAD if per_head else _SHARED,
        "objective": _OBJECTIVES[kind],
        "source_grouping": "per_kv_head" if per_head else "layer",
        "layers": {layer: {"layer_id": layer, **fitted._asdict()} for layer, fitted in enumerate(layers)},
    }
    path = folder / _usual_name(kind, per_head)
    with path.open("wb") as file:
        torch.save(checkpoint, file)
    return path


def load(folder: Path, kind: Kind, layers: int, size: int, heads: int = 1) -> list[Tensor]:
    """Each layer's matrix, or its stack of one for each KV head, checked against the model."""
    path = _find(folder, kind)
    stored = _read(path)
    if len(stored) != layers:
        raise LabError(f"{path} is for {counted(len(stored), 'layer')}, and the model has {layers}. {_REMEDY}")
    return [_checked(stored.get(str(layer)), size, heads, f"Layer {layer} of {path}") for layer in range(layers)]


def _usual_name(kind: Kind, per_head: bool) -> str:
    return f"{kind}_rotation_{'perhead' if per_head else _OBJECTIVES[kind]}.pt"


def _find(folder: Path, kind: Kind) -> Path:
    if not folder.is_dir():
        raise LabError(f"The rotation must be none, hadamard or a folder, and there is no folder {folder}. {_REMEDY}")
    # Where OSCAR publishes both kinds in one folder, the shared rotations are there only for comparison.
    names = _usual_name(kind, True), f"{kind}_perhead.pt", _usual_name(kind, False), f"{kind}_rotation_*.pt"
    for place, name in product((folder, folder / "rotations"), names):
        found = sorted(place.glob(name))
        if len(found) > 1:
            raise LabError(f"{folder} has several rotations: {', '.join(path.name for path in found)}. Keep one.")
        if found:
            return found[0]
    raise LabError(f"{folder} has no file {kind}_rotation_*.pt. {_REMEDY}")


def _read(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}. Copy or download it again.") from error
    except Exception as error:  # the archive and the unpickler have many errors of their own
        raise LabError(
            f"{path} is damaged, is a Git LFS pointer, or holds pickled code, which is never run. {_REMEDY}"
        ) from error
    if not isinstance(checkpoint, dict) or not isinstance(layers := checkpoint.get("layers"), dict):
        raise LabError(f"{path} is not a checkpoint of rotations: it has no table of layers. {_REMEDY}")
    if not isinstance(version := checkpoint.get("format_version"), int) or version not in (_SHARED, _PER_HEAD):
        raise LabError(f"{path} has the format_version {version!r}, and only 1 and 2 can be read. {_REMEDY}")
    return {str(layer): entry for layer, entry in layers.items()}  # OSCAR takes both 0 and "0"


def _checked(entry: object, size: int, heads: int, place: str) -> Tensor:
    matrix = entry.get("rotation") if isinstance(entry, dict) else None
    if not isinstance(matrix, Tensor):
        raise LabError(f"{place} has no rotation. {_REMEDY}")
    if matrix.ndim > 3 or matrix.shape[-2:] != (size, size):
        raise LabError(f"{place} has the shape {list(matrix.shape)}, and the model's heads are {size} wide. {_REMEDY}")
    if matrix.ndim == 3 and len(matrix) != heads:
        raise LabError(f"{place} is for {counted(len(matrix), 'KV head')}, and the model has {heads}. {_REMEDY}")
    matrix = matrix.detach().float()
    if not torch.allclose(matrix @ matrix.mT, torch.eye(size), atol=_TOLERANCE):
        raise LabError(f"{place} is not a rotation: it is not orthogonal. {_REMEDY}")
    return matrix
