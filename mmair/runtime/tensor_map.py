"""The argument that stands for a TMA tensor map."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from attrs import field, frozen

from mmair.errors import ArgumentError


def _sides(box: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, box))
    except TypeError:
        raise ArgumentError(f"a box is a tuple of integers, one for each axis, not {box}") from None


@frozen(eq=False)
class TensorMap:
    """An array as TMA sees it. `box` is in the array's own axis order; `swizzle` is in bytes."""

    array: Any
    box: tuple[int, ...] = field(converter=_sides)
    swizzle: int = 0
