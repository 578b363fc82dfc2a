"""Keys that stand for kernels in traced graphs, which can hold a string but not an object."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable

KERNELS: weakref.WeakValueDictionary[str, Callable[..., object]] = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


def register(kernel: Callable[..., object], name: str) -> str:
    key = f"{name}#{next(_serial_numbers)}"
    KERNELS[key] = kernel
    return key
