"""A warpgroup's `tile.mma`, as wgmmas. A warp's is in `products`."""

from __future__ import annotations

from itertools import product

from mmair.builder import Expr, Fragment, nv, tile
from mmair.dialects import tile as ops
from mmair.dialects.fragments import fragment_of
from mmair.dialects.nv.wgmma import wgmma_form
from mmair.isa.layouts import Role
from mmair.isa.mma import WGMMA_M, MmaShape
from mmair.isa.targets import Target
from mmair.passes.lanes import cut
from mmair.passes.patterns import LOWERINGS, Replacement


@LOWERINGS.on(ops.TileMma)
def _waited_product(op: ops.TileMma, target: Target) -> Replacement:
    if not fragment_of(op.c).warpgroup:
        return None
    pending = tile.mma.async_(*map(Expr, op.operands), satfinite=op.satfinite, popc=op.popc)
    return [nv.wgmma.wait_group(0, pending)]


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
