"""A typed compiler and CPU simulator for NVIDIA tensor cores."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmair.errors import (
    ArgumentError,
    DriverError,
    KernelFault,
    MmairError,
    ParseError,
    TargetError,
    VerifyError,
)

if TYPE_CHECKING:
    from mmair.dialects.builtin import Module, load, parse
    from mmair.isa.kinds import MmaKind
    from mmair.isa.matrix_moves import LdMatrixForm
    from mmair.runtime import Kernel, TensorMap
    from mmair.runtime.compiling import compile
    from mmair.runtime.packing import pack, unpack

# Names load on first use, so that checking a file does not wait for the runtime.
_HOMES = {
    "Kernel": "runtime",
    "LdMatrixForm": "isa.matrix_moves",
    "MmaKind": "isa.kinds",
    "Module": "dialects.builtin",
    "TensorMap": "runtime",
    "compile": "runtime.compiling",
    "load": "dialects.builtin",
    "pack": "runtime.packing",
    "parse": "dialects.builtin",
    "unpack": "runtime.packing",
}

__all__ = [
    "ArgumentError",
    "DriverError",
    "Kernel",
    "KernelFault",
    "LdMatrixForm",
    "MmaKind",
    "MmairError",
    "Module",
    "ParseError",
    "TargetError",
    "TensorMap",
    "VerifyError",
    "compile",
    "load",
    "pack",
    "parse",
    "unpack",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmair' has no attribute '{name}'")
    found = globals()[name] = getattr(import_module(f"mmair.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
