import io
import pickle
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from lacunary import InputError
from lacunary.io.arrays import read_matrix, read_pickle

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


class Touches:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class InsideStorage:
    def __init__(self, inner):
        self.inner = inner

    def __reduce__(self):
        stream = io.BytesIO()
        torch.save(self.inner, stream, _use_new_zipfile_serialization=False)
        return torch.storage._load_from_bytes, (stream.getvalue(),)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_containers_round_trip(tmp_path, protocol):
    inputs = {"a": [VALUES, VALUES.T], "text": np.array(["x", "yz"]), "n": np.float64(2), "set": {1}}
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(inputs, protocol))
    np.testing.assert_equal(read_pickle(tmp_path / "p.pkl"), inputs)


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_tensor_loads_as_array(tmp_path, dump):
    with (tmp_path / "t.pkl").open("wb") as file:
        dump(torch.tensor(VALUES).T[1:], file)
    np.testing.assert_array_equal(read_matrix(tmp_path / "t.pkl"), VALUES.T[1:])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dump", [pickle.dump, torch.save, partial(torch.save, _use_new_zipfile_serialization=False)])
@pytest.mark.parametrize("form", ["bfloat16", "uint16", "to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_rarer_types_and_sparse_tensors_keep_their_values(tmp_path, dump, form):
    tensor = torch.tensor(VALUES)
    with (tmp_path / "t.pt").open("wb") as file:
        dump(getattr(tensor, form)() if form.startswith("to_") else tensor.to(getattr(torch, form)), file)
    np.testing.assert_array_equal(sparse.csr_array(read_matrix(tmp_path / "t.pt")).toarray(), VALUES)


@pytest.mark.parametrize("protocol", [2, 5])
def test_defaultdict_loads_as_dict(tmp_path, protocol):
    inputs = [defaultdict(list, a=[1]), defaultdict(int, a=2), Counter("aab")]
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(inputs, protocol))
    assert read_pickle(tmp_path / "p.pkl") == [{"a": [1]}, {"a": 2}, {"a": 2, "b": 1}]


@pytest.mark.parametrize("wrap", [lambda thing: thing, lambda thing: np.array([thing]), InsideStorage])
def test_disallowed_pickle_is_rejected_before_execution(tmp_path, wrap):
    (tmp_path / "p.pkl").write_bytes(pickle.dumps({"data": wrap(Touches(tmp_path / "ran"))}))
    with pytest.raises(InputError, match="was rejected"):
        read_pickle(tmp_path / "p.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["m.npy", "m.npz", "m.pkl"])
def test_a_truncated_matrix_is_an_input_error(tmp_path, name):
    np.save(tmp_path / "m.npy", VALUES)
    sparse.save_npz(tmp_path / "m.npz", sparse.csr_array(VALUES))
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(torch.tensor(VALUES)))
    assert read_matrix(tmp_path / name).sum() == VALUES.sum()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match=name):
        read_matrix(tmp_path / name)


def test_integers_beyond_float_precision_are_rejected(tmp_path):
    np.save(tmp_path / "m.npy", np.array([[2**53 + 1]]))
    with pytest.raises(InputError, match="too large"):
        read_matrix(tmp_path / "m.npy")
