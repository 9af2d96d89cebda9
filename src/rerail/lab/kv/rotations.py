"""The orthogonal matrices by which rows are turned, and OSCAR's checkpoints of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rerail.lab.errors import LabError
from rerail.lab.kv.settings import Kind
from rerail.report import counted

_VERSION = 1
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
    """U·H·P: into the target's eigenbasis, spread over all channels, and dealt out to groups in bit-reversed order."""
    size = len(target)
    eigenvalues, basis = torch.linalg.eigh((target + target.T) / 2)
    ranks = [int(f"{column:0{size.bit_length() - 1}b}"[::-1], 2) for column in range(size)]
    rotation = (basis @ hadamard(size))[:, [size - 1 - rank for rank in ranks]]
    return Fitted(rotation.float(), eigenvalues.float())


def save(folder: Path, kind: Kind, layers: Sequence[Fitted]) -> Path:
    checkpoint = {
        "format_version": _VERSION,
        "objective": _OBJECTIVES[kind],
        "source_grouping": "layer",
        "layers": {layer: {"layer_id": layer, **fitted._asdict()} for layer, fitted in enumerate(layers)},
    }
    path = folder / _usual_name(kind)
    with path.open("wb") as file:
        torch.save(checkpoint, file)
    return path


def load(folder: Path, kind: Kind, layers: int, size: int) -> list[Tensor]:
    """One matrix a layer, checked against the model."""
    path = _find(folder, kind)
    stored = _read(path)
    if len(stored) != layers:
        raise LabError(f"{path} is for {counted(len(stored), 'layer')}, and the model has {layers}. {_REMEDY}")
    return [_checked(stored.get(layer), size, f"Layer {layer} of {path}") for layer in range(layers)]


def _usual_name(kind: Kind) -> str:
    return f"{kind}_rotation_{_OBJECTIVES[kind]}.pt"


def _find(folder: Path, kind: Kind) -> Path:
    if not folder.is_dir():
        raise LabError(f"The rotation must be none, hadamard or a folder, and there is no folder {folder}. {_REMEDY}")
    for pattern in (_usual_name(kind), f"{kind}_rotation_*.pt", f"rotations/{kind}_rotation_*.pt"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise LabError(f"{folder} has several rotations: {', '.join(path.name for path in found)}. Keep one.")
        if found:
            return found[0]
    raise LabError(f"{folder} has no file {kind}_rotation_*.pt. {_REMEDY}")


def _read(path: Path) -> dict[int, Any]:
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
    if not isinstance(version := checkpoint.get("format_version"), int) or version != _VERSION:
        raise LabError(f"{path} has the format_version {version!r}, and only {_VERSION} can be read. {_REMEDY}")
    return layers


def _checked(entry: object, size: int, place: str) -> Tensor:
    matrix = entry.get("rotation") if isinstance(entry, dict) else None
    if not isinstance(matrix, Tensor):
        raise LabError(f"{place} has no rotation. {_REMEDY}")
    if matrix.shape != (size, size):
        raise LabError(f"{place} has the shape {list(matrix.shape)}, and the model's heads are {size} wide. {_REMEDY}")
    matrix = matrix.detach().float()
    if not torch.allclose(matrix @ matrix.T, torch.eye(size), atol=_TOLERANCE):
        raise LabError(f"{place} is not a rotation: it is not orthogonal. {_REMEDY}")
    return matrix
