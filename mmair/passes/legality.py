"""The refusal of whatever a target lacks and no expansion supplies."""

from __future__ import annotations

from mmair.dialects.assembly import Emitted
from mmair.dialects.gpu.kernel import KernelOp
from mmair.dialects.gpu.memory import shared_layout
from mmair.dialects.views import Mapped
from mmair.errors import TargetError, listing
from mmair.ir import Operation
from mmair.isa.targets import TARGETS, Feature, Target


def refusal(op: Operation, what: str, feature: Feature, target: Target) -> TargetError:
    return TargetError(
        f"{what} needs {feature.description}, which {target} lacks; "
        f"the targets that have it are {listing(feature.targets, 'and')}",
        op.location,
    )


def check_target(root: Operation, target: Target) -> bool:
    ops = root.walk()
    for op in ops:
        if isinstance(op, Emitted):
            for feature in op.features():
                if feature not in target:
                    raise refusal(op, op.mnemonic, feature, target)
    for op in ops:
        if isinstance(op, KernelOp):
            _check_launch(op, target)
    return False


def _check_launch(kernel: KernelOp, target: Target) -> None:
    name = f"@{kernel.symbol}"
    if kernel.cluster > 1 and Feature.CLUSTER not in target:
        raise refusal(kernel, name, Feature.CLUSTER, target)
    if Feature.TMA not in target and any(isinstance(p.type, Mapped) for p in kernel.parameters):
        raise refusal(kernel, name, Feature.TMA, target)
    if (size := shared_layout(kernel.walk())[1]) > target.shared_bytes:
        roomy = [each for each in TARGETS.values() if each.shared_bytes >= size]
        raise TargetError(
            f"{name} needs {size} bytes of shared memory, but {target} has "
            f"{target.shared_bytes}; it would fit on {listing(roomy, 'and')}",
            kernel.location,
        )
