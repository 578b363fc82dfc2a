"""Python's way to write kernels. It makes the same IR as the parser."""

from mmair.builder.control import loop, otherwise, when
from mmair.builder.functions import define_kernel
from mmair.builder.ops import OpPath, arith, call, gpu, nv, tile
from mmair.builder.values import Expr, Variable, const
from mmair.dialects.builtin import Module
from mmair.dialects.fragments import Fragment
from mmair.dialects.scalars import Scalar, Vector
from mmair.dialects.views import Global, Mapped, Order, Pointer, Shared
from mmair.isa.elements import Element
from mmair.isa.layouts import Role

__all__ = [
    "Element",
    "Expr",
    "Fragment",
    "Global",
    "Mapped",
    "Module",
    "OpPath",
    "Order",
    "Pointer",
    "Role",
    "Scalar",
    "Shared",
    "Variable",
    "Vector",
    "arith",
    "call",
    "const",
    "define_kernel",
    "gpu",
    "loop",
    "nv",
    "otherwise",
    "tile",
    "when",
]
