"""Launches a kernel on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

from mmair.errors import TargetError
from mmair.isa.targets import Target
from mmair.sim.memory import Memory
from mmair.sim.ptx import Module
from mmair.sim.report import Report

STEP_LIMIT = 20_000_000


class Simulator:
    """One kernel of a PTX module, decoded once and run any number of times."""

    def __init__(self, module: Module, entry_name: str | None = None) -> None:
        self.module = module
        self.entry = module.entry(entry_name)

    def run(
        self,
        params: Sequence[bytes],
        memory: Memory,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int = 0,
        cluster: Sequence[int] | None = None,
        card: str | Target | None = None,
        checks: bool = True,
        step_limit: int = STEP_LIMIT,
    ) -> Report:
        """Runs the kernel to its end, or raises `KernelFault`.

        `params` holds each parameter's bytes, and `shared` is the dynamic shared memory. `card`
        picks the tensor cores' arithmetic and defaults to the PTX's target. `checks` looks for
        races and uninitialized values. No warp may run more than `step_limit` instructions.
        """
        raise TargetError("the simulator cannot execute instructions in this version")
