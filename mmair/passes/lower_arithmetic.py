"""Arithmetic that PTX has no one instruction for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mmair.builder import Expr, Scalar, arith, const
from mmair.builder.context import make
from mmair.dialects.arith.elementwise import HALF_FLOATS, Add, Elementwise, Mul, Sub
from mmair.ir import Type
from mmair.isa.elements import Element
from mmair.isa.targets import Feature, Target
from mmair.passes.patterns import LOWERINGS, Replacement, has


def element_by_element(
    function: Callable[..., Expr], operands: Sequence[Expr], result: Type
) -> Expr:
    """Apply a function of scalars to each element. A scalar operand stands for all of them."""
    length = max(each.type.length for each in operands)
    columns = [
        [each] * length if isinstance(each.type, Scalar) else each.split(Scalar(each.element))
        for each in operands
    ]
    packed: Expr = arith.bitcast(*map(function, *columns), returns=result)
    return packed


@LOWERINGS.on(Elementwise)
def _half_floats(op: Elementwise, target: Target) -> Replacement:
    half = op.shaped.element
    if half not in HALF_FLOATS or (half in op.on_halves and has(target, op)):
        return None
    if op.shaped.is_opaque:
        return None
    operands = [Expr(each) for each in op.operands]
    if half is Element.bf16 and Feature.CVT_AMPERE in target and isinstance(op, Add | Sub | Mul):
        # Ampere has only a fused multiply-add for bf16. Adding -0 keeps a zero product's sign.
        lhs, rhs = operands
        if isinstance(op, Mul):
            return [arith.fma(lhs, rhs, const(-0.0, half))]
        return [arith.fma(rhs, const(-1.0 if isinstance(op, Sub) else 1.0, half), lhs)]

    def in_f32(*elements: Expr) -> Expr:
        widened = [each.to(Element.f32).value for each in elements]
        outcome = Expr(make(type(op), widened, op.attributes)[0])
        return outcome.to(half) if outcome.element.is_float else outcome

    if isinstance(op.shaped, Scalar):
        return in_f32(*operands)
    return element_by_element(in_f32, operands, op.results[0].type)
