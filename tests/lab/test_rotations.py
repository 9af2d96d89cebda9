import os
import random

import pytest
import torch

from rerail.lab import OscarCache
from rerail.lab.errors import LabError
from rerail.lab.kv import rotations

K_FILE = "k_rotation_qqt_r_h_pbr.pt"


def target(size):
    rows = torch.randn(100, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return (rows * torch.arange(1, size + 1)).T @ (rows * torch.arange(1, size + 1)) / 100


@pytest.fixture
def folder(tmp_path):
    for kind in "kv":
        rotations.save(tmp_path, kind, [rotations.fit(target(32))] * 2)
    return tmp_path


def test_the_composition_is_eigenbasis_hadamard_and_bit_reversal():
    rotation, eigenvalues = rotations.fit(target(8))
    unordered = torch.linalg.eigh(target(8)).eigenvectors @ rotations.hadamard(8)
    torch.testing.assert_close(rotation, unordered[:, [7, 3, 5, 1, 6, 2, 4, 0]].float())
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(8))
    torch.testing.assert_close((rotation.T @ target(8).float() @ rotation).diag(), eigenvalues.mean().expand(8))


def test_the_checkpoint_is_in_oscars_format(folder):
    assert sorted(path.name for path in folder.iterdir()) == [K_FILE, "v_rotation_sst_r_h_pbr.pt"]
    checkpoint = torch.load(folder / K_FILE, weights_only=True)
    layers = checkpoint.pop("layers")
    assert checkpoint == {"format_version": 1, "objective": "qqt_r_h_pbr", "source_grouping": "layer"}
    assert list(layers[1]) == ["layer_id", "rotation", "eigenvalues"]
    assert layers[1]["rotation"].dtype == layers[1]["eigenvalues"].dtype == torch.float32
    assert torch.equal(rotations.load(folder, "k", 2, 32)[1], layers[1]["rotation"])


def test_other_objectives_load_from_a_run_folder(folder):
    (folder / "rotations").mkdir()
    (folder / K_FILE).rename(folder / "rotations" / "k_rotation_hadamard.pt")
    assert len(rotations.load(folder, "k", 2, 32)) == 2


@pytest.mark.parametrize("name", ["k_rotation_perhead.pt", "k_perhead.pt"])
def test_oscars_rotations_for_each_head_are_preferred_to_shared_ones(folder, name):
    stack = torch.stack([torch.eye(32), rotations.hadamard(32).float()])
    layers = {str(layer): {"layer_id": layer, "rotation": stack} for layer in range(2)}
    torch.save({"format_version": 2, "source_grouping": "per_kv_head", "layers": layers}, folder / name)
    assert torch.equal(rotations.load(folder, "k", 2, 32, 2)[1], stack)


def with_matrix(matrix):
    return lambda checkpoint: checkpoint["layers"][1].update(rotation=matrix)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda checkpoint: checkpoint.update(format_version=3), "format_version 3"),
        (lambda checkpoint: checkpoint.pop("layers"), "not a checkpoint of rotations"),
        (lambda checkpoint: checkpoint["layers"].pop(1), "for 1 layer, and the model has 2"),
        (with_matrix(None), "Layer 1 .* has no rotation"),
        (with_matrix(torch.eye(128)), r"\[128, 128\], and the model's heads are 32"),
        (with_matrix(torch.eye(32).expand(4, 32, 32)), "for 4 KV heads, and the model has 2"),
        (with_matrix(torch.stack([torch.eye(32), torch.ones(32, 32)])), "not orthogonal"),
        (with_matrix(torch.ones(32, 32)), "not orthogonal"),
        (with_matrix(torch.eye(32) * torch.nan), "not orthogonal"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_named(llama, folder, spoil, message):
    checkpoint = torch.load(folder / K_FILE, weights_only=True)
    spoil(checkpoint)
    torch.save(checkpoint, folder / K_FILE)
    with pytest.raises(LabError, match=message):
        OscarCache(llama.network.config, rotation=folder)


def test_a_missing_file_is_named(llama, folder):
    (folder / K_FILE).unlink()
    with pytest.raises(LabError, match="no file k_rotation_"):
        OscarCache(llama.network.config, rotation=folder)


def test_pickled_code_is_not_run(folder):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    torch.save({"format_version": 1, "layers": MakesAFolder()}, folder / K_FILE)
    with pytest.raises(LabError, match="pickled code"):
        rotations.load(folder, "k", 2, 32)
    assert not (folder / "ran").exists()


def test_a_file_cut_anywhere_gets_a_message(folder):
    whole = (folder / K_FILE).read_bytes()
    for length in [0, *random.Random(0).sample(range(len(whole) - 100), 30)]:
        (folder / K_FILE).write_bytes(whole[:length])
        with pytest.raises(LabError, match=K_FILE):
            rotations.load(folder, "k", 2, 32)
