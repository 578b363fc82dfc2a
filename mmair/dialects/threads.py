"""Which threads of a block can reach each op, as far as thread numbers alone decide it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar

from mmair.dialects.arith.elementwise import And, Computed
from mmair.dialects.scf import If
from mmair.ir import Convergent, Literal, Operation, Value
from mmair.isa.targets import WARP, WARPGROUP


class PerThread(Operation):
    """An op whose result depends only on which thread of the block runs it."""

    def in_thread(self, thread: int) -> int:
        raise NotImplementedError


class Collective(Convergent):
    """An op that all threads of a warp, or of some larger group, must run together."""

    width: ClassVar[int] = WARP

    def group(self, threads: int) -> int:
        """The size of that group in a block of `threads`."""
        return self.width


class WarpgroupCollective(Collective):
    width = WARPGROUP


def reaching_threads(kernel: Operation, threads: int) -> Iterator[tuple[Operation, Sequence[int]]]:
    """Each collective op, with the threads that no `if` around it rules out."""

    @cache
    def values(value: Value) -> Sequence[Any]:
        """The value in each thread, or None where it is unknown."""
        op = value.owner
        if isinstance(value, Literal) and not isinstance(value.value, float):
            return [value.value] * threads
        if isinstance(op, PerThread):
            return [op.in_thread(thread) for thread in range(threads)]
        if not isinstance(op, Computed):
            return [None] * threads
        rows = list(zip(*map(values, op.operands)))
        outcomes = {row: None if None in row else op.evaluate(row) for row in set(rows)}
        if isinstance(op, And):
            outcomes |= {row: 0 for row in outcomes if 0 in row}
        return [outcomes[row] for row in rows]

    @cache
    def running(op: Operation, side: int) -> Sequence[int]:
        outer = reaching(op)
        if not isinstance(op, If):
            return outer
        taken = values(op.condition)
        return [thread for thread in outer if taken[thread] in (None, side == 0)]

    def reaching(op: Operation) -> Sequence[int]:
        if op is kernel or op.block is None or op.parent is None:
            return range(threads)
        return running(op.parent, op.block.region is not op.parent.regions[0])

    for op in kernel.walk():
        if isinstance(op, Collective):
            yield op, reaching(op)


def check_collectives(kernel: Operation, threads: int) -> None:
    checked = set()
    for op, reaching in reaching_threads(kernel, threads):
        assert isinstance(op, Collective)
        width = op.group(threads)
        if (op.block, width) in checked:
            continue
        checked.add((op.block, width))
        for group in sorted({thread // width for thread in reaching}):
            if (count := sum(thread // width == group for thread in reaching)) < width:
                name = {WARP: "warp", WARPGROUP: "warpgroup"}.get(width, "block")
                raise op.error(
                    f"needs a whole {name} of {width} threads, but only {count} of "
                    f"{name} {group} get here, in a block of {threads}"
                )
