"""An op and a pass of your own, defined outside the package and compiled with it.

Run it with `python examples/custom_op.py`.
"""

from typing import Annotated

import numpy as np

import mmair
from mmair.builder import Expr, OpPath, arith, gpu, nv
from mmair.dialects.arith.arithmetic import Max, Min
from mmair.dialects.scalars import F32, constant
from mmair.ir import Dialect, Inserter, Operation, Pass, Pure, operand, replace, result
from mmair.isa.targets import Target
from mmair.passes import Rules

dialect = Dialect("act")
act = OpPath("act")
RULES = Rules()


# The declaration gives the op its text form, its checks, its builder call and its help.
@dialect.op("saturate")
class Saturate(Pure):
    """Clamps a float to [0, 1]. NaN becomes 0."""

    source = operand(F32)
    value = result(like=source)


@RULES.on(Saturate)
def lower_saturate(op: Saturate, target: Target) -> Expr:
    clamped: Expr = nv.asm.pure("cvt.sat.f32.f32 $0, $1;", op.source, returns=F32)
    return clamped


def fuse_clamps(module: Operation) -> bool:
    """Turn min(max(x, 0), 1) into one op. The max is left for the pass that removes dead code."""
    changed = False
    for op in list(module.walk()):
        if not (isinstance(op, Min) and op.value.type is F32 and constant(op.rhs) == 1):
            continue
        if isinstance(inner := op.lhs.owner, Max) and constant(inner.rhs) == 0:
            assert op.block is not None
            fused = Inserter(op.block, op, op.location).insert(Saturate, [inner.lhs])
            replace(op, fused.results)
            changed = True
    return changed


Row = Annotated[Expr, "gmem<32xf32>"]


@mmair.kernel(threads=32)
def hard_swish(x: Row, gate: Row, out: Row) -> None:
    i = gpu.thread_id()
    value = gpu.load(x[i])
    ramp = value / 6.0 + 0.5
    gpu.store(gate[i], act.saturate(ramp))
    gpu.store(out[i], value * arith.min(arith.max(ramp, 0.0), 1.0))


def main() -> None:
    kernel = mmair.compile(hard_swish, passes=[Pass("fuse-clamps", fuse_clamps)], rules=RULES)
    print(dict(kernel.stages())["fuse-clamps"])

    x = np.linspace(-5, 5, 32, dtype=np.float32)
    gate, out = np.zeros_like(x), np.zeros_like(x)
    kernel(x, gate, out)
    expected = np.clip(x / 6 + 0.5, 0, 1)
    np.testing.assert_allclose([gate, out], [expected, x * expected], atol=1e-6)
    print(f"matches NumPy, with {kernel.ptx.count('cvt.sat')} cvt.sat and no min or max")


if __name__ == "__main__":
    main()
