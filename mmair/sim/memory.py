"""The simulated card's global memory, and the tensor maps that point into it."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from attrs import Factory, define, frozen

from mmair.errors import ArgumentError
from mmair.isa.elements import Element
from mmair.isa.tensormap import MAX_RANK, TENSOR_MAP_BYTES, TensorMapSpec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

WINDOW_BITS = 40
"""Each array lies in the middle of its own window, so a stray address hits no other array and
still tells which one was meant."""
WINDOW_MIDDLE = 1 << WINDOW_BITS - 1
NULL_WINDOW, SHARED_WINDOW, LOCAL_WINDOW, PARAM_WINDOW, VARIABLES_WINDOW, FIRST_WINDOW = range(6)


def window_start(window: int) -> int:
    return (window << WINDOW_BITS) + WINDOW_MIDDLE


@frozen
class Region:
    name: str
    address: int
    data: NDArray[np.uint8]


@define
class Memory:
    """The arrays that a kernel may touch. An access anywhere else is a fault."""

    regions: list[Region] = Factory(list)

    def map(self, data: NDArray[np.uint8], name: str) -> int:
        """Gives a contiguous array of bytes an address, aligned as an allocation on a GPU is.

        The kernel writes the array in place, or faults if the array is read-only.
        """
        if data.dtype != "uint8" or not data.flags.c_contiguous:
            raise ArgumentError(f"'{name}' must be a contiguous array of uint8 to be mapped")
        address = window_start(FIRST_WINDOW + len(self.regions))
        self.regions.append(Region(name, address, data.reshape(-1)))
        return address


# A real tensor map is opaque, so the simulator has its own layout, in 64-bit words.
MAP_MAGIC = int.from_bytes(b"mmairTMA", "little")
MAP_ELEMENTS = tuple(Element)
MAP_ADDRESS, MAP_FORMAT, MAP_BOX, MAP_DIMS, MAP_STRIDES = 1, 2, 3, 5, 5 + MAX_RANK


def encode_tensor_map(spec: TensorMapSpec) -> bytes:
    """What `cuTensorMapEncodeTiled` is to a GPU: the 128 bytes that a kernel takes by value."""
    rank, element_bytes = len(spec.dims), spec.element.bits // 8
    padding = (1,) * (MAX_RANK - rank)
    return struct.pack(
        f"<2Q4H{MAX_RANK}H6x{2 * MAX_RANK}Q",
        *(MAP_MAGIC, spec.address),
        *(rank, element_bytes, spec.swizzle, MAP_ELEMENTS.index(spec.element)),
        *(*spec.box, *padding),
        *(*spec.dims, *padding),
        *(element_bytes, *spec.strides, *padding),
    ).ljust(TENSOR_MAP_BYTES, b"\0")
