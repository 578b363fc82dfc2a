"""Starting a kernel or a func."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmair.builder.context import Scope, caller, entering
from mmair.builder.values import Expr, as_type
from mmair.dialects.builtin import Module, Return
from mmair.dialects.gpu.kernel import KernelOp
from mmair.ir import Block, Inserter, Region, Symbol, Type
from mmair.ir.verifier import check_rules


@contextmanager
def define_kernel(
    module: Module, name: str, parameters: Mapping[str, Type | str], **attributes: Any
) -> Iterator[list[Expr]]:
    """Add a kernel to a module. The `with` block gets its parameters and makes its body.

    The keywords are the kernel's attributes, such as `threads`.
    """
    body = Block()
    for parameter, given in parameters.items():
        body.add_argument(as_type(given), parameter)
    inserter = Inserter(module.body.entry, location=caller())
    op = inserter.insert(
        KernelOp, (), {"symbol": Symbol(name), **attributes}, regions=[Region([body])]
    )
    try:
        check_rules(op)
        with inserter.inside(body), entering(Scope(inserter)):
            yield [Expr(each) for each in body.arguments]
            inserter.location = op.location
            inserter.insert(Return)
    except BaseException:
        op.erase()
        raise
