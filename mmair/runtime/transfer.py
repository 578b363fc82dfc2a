"""Making arrays, and moving them between the host and a GPU."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from mmair.errors import ArgumentError
from mmair.runtime.arrays import DEFAULT_STREAM, Array, describe, dtype_of, is_torch
from mmair.runtime.devices import require_gpu

if TYPE_CHECKING:
    from mmair.runtime.driver import Gpu


def empty(like: Any, shape: Sequence[int], dtype: Any) -> Any:
    """A row-major array of the same library as `like`, on its device and stream.

    Libraries other than NumPy, torch and CuPy get a numba device array.
    """
    owner, dtype = like.owner if isinstance(like, Array) else like, dtype_of(dtype)
    if is_torch(owner):
        if not hasattr(sys.modules["torch"], dtype.name):
            raise ArgumentError(f"torch has no dtype {dtype}")
        return owner.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    if "cupy" in sys.modules and isinstance(owner, sys.modules["cupy"].ndarray):
        with owner.device:
            return sys.modules["cupy"].empty(shape, dtype)
    array = describe(like)
    if array.ordinal is None:
        return np.empty(shape, dtype)
    return require_gpu([array]).allocate(tuple(shape), dtype, array.stream or DEFAULT_STREAM)


def upload(host: Any, gpu: Gpu | None = None) -> Any:
    """A numba device array with a host array's values: column-major if it is, else row-major."""
    values = describe(host).numpy()
    values = np.asarray(values, values.dtype.newbyteorder("="), order="A")
    if not values.flags.forc:
        values = values.copy()
    gpu = gpu or require_gpu()
    flat = gpu.allocate((values.size,), values.dtype)
    gpu.copy(describe(flat).address, values.ctypes.data, values.nbytes, DEFAULT_STREAM)
    with gpu.current():
        return type(flat)(values.shape, values.strides, values.dtype, gpu_data=flat.gpu_data)


def download(source: Any) -> NDArray[Any]:
    """A NumPy copy of any array, once the work on its stream is done."""
    array = describe(source)
    if array.ordinal is not None:
        low, high = array.span
        data = np.empty(high - low, np.uint8)
        require_gpu([array]).copy(data.ctypes.data, low, data.size, array.stream or DEFAULT_STREAM)
        address = data.ctypes.data + array.address - low
        array = evolve(array, address=address, ordinal=None, owner=data)
    return array.numpy().copy(order="K")
