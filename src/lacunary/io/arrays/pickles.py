"""A restricted unpickler for users' files, which builds only arrays and plain containers and runs no code.

PyTorch tensors are rebuilt as NumPy or SciPy arrays, without importing PyTorch.
"""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from lacunary.errors import InputError
from lacunary.io import limits
from lacunary.io.paths import check_archive, require_file

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_BFLOAT16 = "V2"
"""NumPy lacks the type. Its two bytes are the upper half of a float32."""
_STORAGES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Short": "<i2"}
_STORAGES |= {"Char": "i1", "Byte": "u1", "Bool": "?", "BFloat16": _BFLOAT16}
_UNSIGNED = {"uint16": "<u2", "uint32": "<u4", "uint64": "<u8"}


class _ForbiddenObjectError(Exception):
    """The pickle names something outside the allow-list."""


def read_pickle(source: str | Path) -> Any:
    """Read a file from `pickle.dump` or `torch.save`."""
    path = require_file(source)
    limits.check_size(path, "the size in bytes", path.stat().st_size, limits.DECOMPRESSED_BYTES)
    try:
        with path.open("rb") as file:
            zipped = file.read(4) == b"PK\x03\x04"
            file.seek(0)
            return _read_zip(path) if zipped else _read_stream(file)
    except _ForbiddenObjectError as name:
        raise InputError(
            f"{path} was rejected: it names {name}, and only arrays and plain containers are read from a pickle. "
            "Save the data as NumPy arrays."
        ) from None
    except InputError:
        raise
    except Exception as error:  # The pickle module may raise any exception on a damaged file.
        raise InputError(f"{path} is a truncated or invalid pickle ({error!r:.120}). Copy or save it again.") from None


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storage: Callable[[str, str, int], np.ndarray] | None = None) -> None:
        super().__init__(file, encoding="latin1")
        self.storage = storage

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        if module == "torch" and name in _UNSIGNED:
            return _UNSIGNED[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return _STORAGES["Byte"]
        if name == "_load_from_bytes" and self.storage is not None:
            raise _ForbiddenObjectError("a storage inside a storage")
        constructor = _ALLOWED.get(
            f"{module}.{name}".replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        )
        if constructor is None:
            raise _ForbiddenObjectError(f"{module}.{name}"[:100])
        # Return a new function each time, since a pickle can set attributes on the object that it receives.
        return lambda *arguments: constructor(*arguments)

    def persistent_load(self, reference: Any) -> np.ndarray:
        _, dtype, key, _device, size, *_ = reference
        if self.storage is None or dtype not in _STORAGES.values():
            raise _ForbiddenObjectError("an outside object")
        return self.storage(key, dtype, size)


def _read_stream(file: IO[bytes]) -> Any:
    """Read a plain pickle, or PyTorch's legacy stream: magic, version, system, the object, storage keys and bytes."""
    first = _RestrictedUnpickler(file).load()
    if not (isinstance(first, int) and first == _TORCH_MAGIC):
        return first
    storages: dict[str, np.ndarray] = {}

    def reserve(key: str, dtype: str, size: int) -> np.ndarray:
        limits.check_size("A pickled tensor", "the number of cells", size, limits.MATRIX_CELLS)
        return storages.setdefault(key, np.zeros(size, dtype))

    _version, _system = (_RestrictedUnpickler(file, reserve).load() for _ in range(2))
    start = file.tell()
    _empty, keys = (_RestrictedUnpickler(file, reserve).load() for _ in range(2))
    for key in keys:
        file.read(8)
        if file.readinto(storages[key].view("u1").data) != storages[key].nbytes:  # type: ignore[attr-defined]
            raise EOFError("a tensor is truncated")
    file.seek(start)  # Some tensors are copies of their storages, so build them again now that those are filled.
    return _RestrictedUnpickler(file, reserve).load()


def _read_zip(path: Path) -> Any:
    check_archive(path)
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]

        def load(key: str, dtype: str, size: int) -> np.ndarray:
            return np.frombuffer(archive.read(f"{root}/data/{key}"), dtype, size)

        return _RestrictedUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), load).load()


def _rebuild_tensor(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Any:
    limits.check_size("A pickled tensor", "the number of cells", math.prod(shape), max(storage.size, 2**20))
    if storage.dtype == _BFLOAT16:
        storage = (storage.view("<u2").astype("<u4") << 16).view("<f4")
    item_size = _require_plain_dtype(storage.dtype).itemsize
    return np.ndarray(
        shape, storage.dtype, storage, offset * item_size, tuple(item_size * stride for stride in strides)
    )


def _rebuild_unsigned_tensor(storage: np.ndarray, offset: int, shape: Any, strides: Any, *rest: Any) -> Any:
    _requires_grad, _hooks, dtype, *_ = rest
    if dtype not in _UNSIGNED.values():
        raise _ForbiddenObjectError("an unknown type of tensor")
    return _rebuild_tensor(storage.view(dtype), offset, shape, strides)


def _rebuild_sparse_tensor(layout: str, parts: tuple[Any, ...]) -> Any:
    if layout == "torch.sparse_coo":
        indices, values, shape, *_ = parts
        return sparse.coo_array((values.astype(np.result_type(values, np.float32)), tuple(indices)), shape)
    if layout not in ("torch.sparse_csr", "torch.sparse_csc"):
        raise _ForbiddenObjectError(str(layout)[:100])
    indptr, indices, values, shape = parts
    matrix_class = sparse.csr_array if layout == "torch.sparse_csr" else sparse.csc_array
    matrix = matrix_class((values.astype(np.result_type(values, np.float32)), indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(buffer, _require_plain_dtype(dtype))
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _rebuild_scalar(dtype: np.dtype, data: bytes | str) -> Any:
    raw = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw, _require_plain_dtype(dtype))[0] if raw else dtype.type()


def _require_plain_dtype(dtype: np.dtype) -> np.dtype:
    """Return `dtype` unless it holds objects: raw bytes must never be read as pointers."""
    if dtype.kind not in "biufcSUMm":
        raise _ForbiddenObjectError(f"raw data of type {dtype}")
    return dtype


def _reject_call(*_: Any) -> None:
    raise _ForbiddenObjectError("a type as a function")


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": _reject_call,
    "numpy.dtype": lambda code, *_: np.dtype(str(code), copy=True),
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy._core.multiarray.scalar": _rebuild_scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_unsigned_tensor,
    "torch._utils._rebuild_sparse_tensor": _rebuild_sparse_tensor,
    "torch.serialization._get_layout": lambda name: name,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": lambda data: _read_stream(io.BytesIO(data)),
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "collections.defaultdict": lambda *_: {},
    "collections.Counter": dict,
    # Allowed `default_factory` values of a defaultdict.
    **{f"builtins.{name}": _reject_call for name in ("list", "dict", "tuple", "int", "long", "float", "str", "bool")},
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
}
