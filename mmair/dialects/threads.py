"""Which threads of a block can reach each op, as far as thread numbers alone decide it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar

from mmair.dialects.arith.elementwise import And, Computed
from mmair.dialects.cf import ConditionalBranch
from mmair.dialects.scf import If
from mmair.ir import Block, Convergent, Literal, Operation, Region, Value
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


def reaching_threads(kernel: Operation, threads: int) -> Iterator[tuple[Operation, set[int]]]:
    """Each collective op, with the threads that no `if` or branch on the way to it rules out."""
    known: dict[Value, Sequence[Any]] = {}

    def evaluate(value: Value) -> Sequence[Any]:
        op = value.owner
        if isinstance(value, Literal) and not isinstance(value.value, float):
            return [value.value] * threads
        if isinstance(op, PerThread):
            return [op.in_thread(thread) for thread in range(threads)]
        if not isinstance(op, Computed):
            return [None] * threads
        rows = list(zip(*(known[each] for each in op.operands)))
        outcomes = {row: None if None in row else op.evaluate(row) for row in set(rows)}
        if isinstance(op, And):
            outcomes |= {row: 0 for row in outcomes if 0 in row}
        return [outcomes[row] for row in rows]

    def values(value: Value) -> Sequence[Any]:
        """The value in each thread, or None where it is unknown."""
        # A chain of arithmetic can be longer than Python's stack is deep.
        pending = [value]
        while value not in known:
            op = pending[-1].owner
            inputs = op.operands if isinstance(op, Computed) else ()
            if missing := [each for each in inputs if each not in known]:
                pending.append(missing[0])
            else:
                ready = pending.pop()
                known[ready] = evaluate(ready)
        return known[value]

    def taking(op: Operation, side: int, arriving: Iterable[int]) -> set[int]:
        """Those that may go on to one of an op's regions or successors."""
        if not isinstance(op, If | ConditionalBranch):
            return set(arriving)
        taken = values(op.condition)
        return {thread for thread in arriving if taken[thread] in (None, side == 0)}

    @cache
    def in_blocks(region: Region) -> dict[Block, set[int]]:
        owner = region.owner
        found: dict[Block, set[int]] = {block: set() for block in region.blocks}
        found[region.entry] = set(range(threads))
        if owner is not None and owner is not kernel:
            found[region.entry] = taking(owner, owner.regions.index(region), reaching(owner))
        pending = [region.entry]
        while pending:
            block = pending.pop()
            for side, successor in enumerate(block.successors):
                assert block.last is not None
                if new := taking(block.last, side, found[block]) - found[successor]:
                    found[successor] |= new
                    pending.append(successor)
        return found

    def reaching(op: Operation) -> set[int]:
        assert op.block is not None and op.block.region is not None
        return in_blocks(op.block.region)[op.block]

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
