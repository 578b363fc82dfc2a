"""`tile.mma`, as the largest instructions that divide it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product

from mmair.builder import Expr, Fragment, nv, tile
from mmair.dialects import tile as ops
from mmair.dialects.fragments import Packing, fragment_of
from mmair.dialects.nv.mma import forms_for
from mmair.dialects.nv.wgmma import wgmma_form
from mmair.isa.layouts import Role
from mmair.isa.mma import WGMMA_M, MmaForm, MmaShape
from mmair.isa.targets import Target
from mmair.passes.lanes import cut
from mmair.passes.patterns import LOWERINGS, Replacement


def multiply_by_parts(
    a: Expr, b: Expr, c: Expr, shape: MmaShape, multiply: Callable[[Expr, Expr, Expr], Expr]
) -> Expr:
    """`a * b + c` on fragments, from products of one shape."""
    lhs, rhs, sums = (cut(each, shape.of(role)) for each, role in zip((a, b, c), Role))
    tops, lefts = (range(0, extent, side) for extent, side in zip(c.type.shape, shape))
    for k, (turn, left) in product(range(0, a.type.shape[1], shape.k), enumerate(lefts)):
        # Snaking keeps one operand in the register reuse cache at every step.
        for top in reversed(tops) if turn % 2 else tops:
            sums[top, left] = multiply(lhs[top, k], rhs[k, left], sums[top, left])
    joined: Expr = tile.join(*sums.values(), returns=c.type)
    return joined


def best_form(forms: Sequence[MmaForm], shape: MmaShape, target: Target) -> MmaForm:
    """The largest form that divides the shape, among the native ones if there are any."""
    fitting = [form for form in forms if form.shape.divides(shape)]
    return max(fitting, key=lambda form: (form.is_native(target), math.prod(form.shape)))


def _in_registers(op: ops.Product, role: Role) -> Expr:
    given = Expr(op.operands[role is Role.B])
    if not isinstance(given.type, Fragment):
        given = tile.load(given, returns=op.loaded(role))
    return tile.shift(given) if given.type.packing is Packing.LOW else given


@LOWERINGS.on(ops.TileMma)
def _product(op: ops.TileMma, target: Target) -> Replacement:
    c = Expr(op.c)
    if c.type.warpgroup:
        pending = tile.mma.async_(*map(Expr, op.operands), satfinite=op.satfinite, popc=op.popc)
        return [nv.wgmma.wait_group(0, pending)]
    a, b = _in_registers(op, Role.A), _in_registers(op, Role.B)
    shape = best_form(forms_for(a.type, b.type, c.element, op.popc), op.shape, target).shape

    def multiply(*parts: Expr) -> Expr:
        summed: Expr = nv.mma.sync(*parts, shape=shape, satfinite=op.satfinite, popc=op.popc)
        return summed

    return multiply_by_parts(a, b, c, shape, multiply)


@LOWERINGS.on(ops.TileMmaAsync)
def _warpgroup_product(op: ops.TileMmaAsync, target: Target) -> Replacement:
    a, b, whole = Expr(op.a), Expr(op.b), op.shape
    step = wgmma_form(a.element, b.element, fragment_of(op.c).element).k
    shape = MmaShape(WGMMA_M, whole.n, step)
    parts = cut(a, shape.of(Role.A)) if isinstance(a.type, Fragment) else None
    sums = cut(nv.wgmma.fence(op.c), shape.of(Role.ACC))
    for k, (top, _) in product(range(0, whole.k, step), sums):
        sums[top, 0] = nv.wgmma.mma_async(
            parts[top, k] if parts else a[top, k],
            b[k, 0],
            sums[top, 0],
            shape=shape,
            satfinite=op.satfinite,
            accumulate=None if k else op.accumulate,
        )
    nv.wgmma.commit_group()
    return [tile.join(*sums.values(), returns=op.d.type)]
