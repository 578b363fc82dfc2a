"""The argument that stands for a TMA tensor map."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from mmair.errors import ArgumentError


class TensorMap:
    """An array as TMA sees it. `box` is in the array's own axis order; `swizzle` is in bytes."""

    # Written out, because torch.compile cannot trace the constructor that attrs would make.
    def __init__(self, array: Any, box: Iterable[int], swizzle: int = 0) -> None:
        self.array = array
        try:
            self.box = tuple([operator.index(side) for side in box])
            self.swizzle = operator.index(swizzle)
        except TypeError:
            raise ArgumentError(
                f"a box is a tuple of integers and a swizzle is an integer, not {box} and {swizzle}"
            ) from None

    def __repr__(self) -> str:
        return f"TensorMap({type(self.array).__name__}, box={self.box}, swizzle={self.swizzle})"
