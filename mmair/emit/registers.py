"""Merging copies away, and naming the registers that are left.

ptxas does the real allocation. What it cannot undo is a move of an accumulator in flight: it waits
after every wgmma instead. So the two ends of a copy share a name unless both are live at once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mmair.dialects.assembly import Register
from mmair.emit.machine import Copies, Instruction, MachineBlock
from mmair.errors import VerifyError

CLASSES = {1: (".pred", "%p"), 16: (".b16", "%h"), 32: (".b32", "%r"), 64: (".b64", "%d")}
"""For each width, its PTX type and the prefix of its names."""


def _all_copies(blocks: Sequence[MachineBlock]) -> Iterator[Copies]:
    for block in blocks:
        yield from (step for step in block.steps if isinstance(step, Copies))
        yield from (edge.copies for edge in block.edges)


def drop_unused(blocks: Sequence[MachineBlock], kept: Iterable[Register] = ()) -> None:
    """Remove instructions that only write registers which nothing reads."""
    readers = Counter(kept)
    readers.update(source for copies in _all_copies(blocks) for _, source in copies.moves)
    for block in blocks:
        readers.update([block.condition] if block.condition else [])
        readers.update(
            r for step in block.steps if isinstance(step, Instruction) for r in step.reads
        )
    for block in reversed(blocks):
        steps = []
        for step in reversed(block.steps):
            is_spare = isinstance(step, Instruction) and step.removable and step.writes
            if (
                isinstance(step, Instruction)
                and is_spare
                and not any(map(readers.get, step.writes))
            ):
                readers.subtract(step.reads)
            else:
                steps.append(step)
        block.steps = steps[::-1]


class _Interference:
    """Which of the registers that take part in copies are live at once. Sets are bits of an int."""

    def __init__(self, blocks: Sequence[MachineBlock]) -> None:
        copied = (each for copies in _all_copies(blocks) for move in copies.moves for each in move)
        self.bit = {each: 1 << number for number, each in enumerate(dict.fromkeys(copied))}
        self.conflicts = dict.fromkeys(self.bit, 0)
        """For each register, those that are live where it is written."""
        effects = {block: [*self._effects(block)] for block in blocks}
        live_in = dict.fromkeys(blocks, 0)
        changed = True
        while changed:
            changed = False
            for block in reversed(blocks):
                live = self._mask([block.condition] if block.condition else [])
                for edge in block.edges:
                    live |= self._before_copies(edge.copies, live_in[edge.target])
                for effect in effects[block]:
                    if isinstance(effect, Copies):
                        live = self._before_copies(effect, live)
                        continue
                    writes, written, read, early = effect
                    for each in writes:
                        self.conflicts[each] |= live | written | early
                    live = live & ~written | read
                changed |= live != live_in[block]
                live_in[block] = live

    def _mask(self, registers: Iterable[Register]) -> int:
        mask = 0
        for each in self.bit.keys() & registers:
            mask |= self.bit[each]
        return mask

    def _effects(
        self, block: MachineBlock
    ) -> Iterator[Copies | tuple[set[Register], int, int, int]]:
        """What each step does to the registers that matter, last step first."""
        matters = self.bit.keys()
        for step in reversed(block.steps):
            if isinstance(step, Copies):
                yield step
            elif not (matters.isdisjoint(step.reads) and matters.isdisjoint(step.writes)):
                read = self._mask(step.reads)
                yield matters & step.writes, self._mask(step.writes), read, read * step.writes_early

    def _before_copies(self, copies: Copies, live: int) -> int:
        written = self._mask([destination for destination, _ in copies.moves])
        for destination, source in copies.moves:
            # A copy leaves its two ends equal, so it alone does not keep them apart.
            self.conflicts[destination] |= live & ~self.bit[source] | written
        return live & ~written | self._mask([source for _, source in copies.moves])


def _merge(blocks: Sequence[MachineBlock]) -> dict[Register, Register]:
    """For each register in a copy, the one that stands for all that it was merged with."""
    interference = _Interference(blocks)
    members, conflicts = dict(interference.bit), interference.conflicts
    parent = {each: each for each in members}

    def find(register: Register) -> Register:
        while parent[register] is not register:
            parent[register] = register = parent[parent[register]]
        return register

    def unite(move: tuple[Register, Register]) -> bool:
        left, right = map(find, move)
        if left is not right:
            if conflicts[left] & members[right] or conflicts[right] & members[left]:
                return False
            parent[right] = left
            members[left] |= members[right]
            conflicts[left] |= conflicts[right]
        return True

    # Later copies go first, since a loop's back edge runs more often than its entry.
    every = [*_all_copies(blocks)][::-1]
    for copies in every:
        if not all(map(unite, copies.tied)):
            raise VerifyError(
                "an accumulator in flight would have to move to other registers here; "
                "hand it on in the position that it came in, or wait for it first",
                copies.location,
            )
    for copies in every:
        for move in copies.moves:
            unite(move)
    return {each: find(each) for each in parent}


def _in_sequence(
    copies: Copies, merged: dict[Register, Register]
) -> list[tuple[Register, Register]]:
    """The moves that remain, in an order in which none overwrites a source that is still needed."""
    pending = {merged[to]: merged[of] for to, of in copies.moves if merged[to] is not merged[of]}
    needed = Counter(pending.values())
    ready = [each for each in reversed(pending) if not needed[each]]
    ordered = []
    while pending:
        if not ready:
            # Only cycles are left. Saving one register breaks its cycle.
            first = next(iter(pending))
            saved = Register(first.bits)
            ordered.append((saved, first))
            pending |= {to: saved for to, of in pending.items() if of is first}
            ready.append(first)
        source = pending.pop(destination := ready.pop())
        ordered.append((destination, source))
        needed[source] -= 1
        if not needed[source] and source in pending:
            ready.append(source)
    return ordered


def assign_registers(blocks: Sequence[MachineBlock]) -> list[str]:
    """Name every register, turn copies into ordered moves, and give the declarations."""
    merged = _merge(blocks)
    for copies in _all_copies(blocks):
        copies.moves = _in_sequence(copies, merged)
    counts = dict.fromkeys(CLASSES, 0)

    def name(registers: Iterable[Register]) -> None:
        for each in registers:
            if not each.name:
                chief = merged.get(each, each)
                if not chief.name:
                    chief.name = f"{CLASSES[each.bits][1]}{counts[each.bits]}"
                    counts[each.bits] += 1
                each.name = chief.name

    for block in blocks:
        for step in [*block.steps, *(edge.copies for edge in block.edges)]:
            name(
                step.registers
                if isinstance(step, Instruction)
                else [r for m in step.moves for r in m]
            )
        name([block.condition] if block.condition else [])
    return [
        f".reg {kind} {prefix}<{counts[bits]}>;"
        for bits, (kind, prefix) in CLASSES.items()
        if counts[bits]
    ]
