"""Which thread, and which slot of its registers, holds each element of a matrix."""

from __future__ import annotations

from enum import StrEnum
from functools import cache

from attrs import field, frozen

Coordinate = tuple[int, int]
QUAD, QUADS = 4, 8
"""The lanes that hold one row of an accumulator, and how many such groups a warp has."""


class Role(StrEnum):
    """A matrix's place in `acc[m, n] += a[m, k] * b[k, n]`."""

    A = "a"
    B = "b"
    ACC = "acc"

    @property
    def position(self) -> int:
        """Which operand of a product it is."""
        return _POSITIONS[self]

    @property
    def k_axis(self) -> int:
        """The axis of A or B that runs along K."""
        return 1 if self is Role.A else 0

    @property
    def line_axis(self) -> int:
        """The axis that counts A's rows or B's columns."""
        return 1 if self is Role.B else 0


_POSITIONS = {role: position for position, role in enumerate(Role)}


def _combine(steps: tuple[Coordinate, ...], index: int) -> Coordinate:
    chosen = [step for bit, step in enumerate(steps) if index >> bit & 1]
    return sum(row for row, _ in chosen), sum(column for _, column in chosen)


@frozen(cache_hash=True)
class Atom:
    """The smallest tile of a layout: the (row, column) step for each bit of thread and slot.

    A thread bit that steps by (0, 0) makes the threads it tells apart hold the same elements.
    """

    thread_steps: tuple[Coordinate, ...]
    slot_steps: tuple[Coordinate, ...]

    @property
    def threads(self) -> int:
        return 1 << len(self.thread_steps)

    @property
    def shape(self) -> Coordinate:
        last_row, last_column = _combine(self.thread_steps + self.slot_steps, -1)
        return last_row + 1, last_column + 1

    @property
    def idle_thread_bits(self) -> int:
        """The bits of a thread's number that make no difference to what it holds."""
        return sum(1 << bit for bit, step in enumerate(self.thread_steps) if step == (0, 0))

    def origin(self, thread: int) -> Coordinate:
        """What this thread adds to the place of each slot."""
        return _combine(self.thread_steps, thread)

    def transposed(self) -> Atom:
        return Atom(
            tuple((column, row) for row, column in self.thread_steps),
            tuple((column, row) for row, column in self.slot_steps),
        )

    def collapsed(self, axis: int) -> Atom:
        """The layout of a vector that has one value for everything along `axis`."""
        return Atom(
            tuple((0, 0) if step[axis] else step for step in self.thread_steps),
            tuple(step for step in self.slot_steps if not step[axis]),
        )


@frozen(cache_hash=True)
class LaneLayout:
    """An atom repeated down the rows first, then across, as instructions list their registers."""

    atom: Atom
    shape: Coordinate
    slots: tuple[Coordinate, ...] = field(init=False, eq=False, repr=False)
    """The element in each slot of thread 0. Other threads add their `origin`."""

    @slots.default
    def _repeat_atom(self) -> tuple[Coordinate, ...]:
        steps = self.atom.slot_steps
        within = [_combine(steps, slot) for slot in range(1 << len(steps))]
        rows, columns = self.atom.shape
        return tuple(
            (top + row, left + column)
            for left in range(0, self.shape[1], columns)
            for top in range(0, self.shape[0], rows)
            for row, column in within
        )

    def origin(self, thread: int) -> Coordinate:
        return self.atom.origin(thread)

    def table(self) -> list[list[Coordinate]]:
        """`table()[thread][slot]` is a (row, column)."""
        origins = map(self.origin, range(self.atom.threads))
        return [[(top + row, left + col) for row, col in self.slots] for top, left in origins]


def _run(length: int) -> tuple[Coordinate, ...]:
    return tuple((0, 1 << bit) for bit in range(length.bit_length() - 1))


def quad_atom(run: int) -> Atom:
    """Eight rows, each spread over a quad of lanes that hold `run` neighbouring elements apiece."""
    return Atom(((0, run), (0, 2 * run), (1, 0), (2, 0), (4, 0)), _run(run))


@cache
def mma_atom(role: Role, slot_bits: int, warpgroup: bool = False) -> Atom:
    """The atom of every `mma.sync` and `wgmma` operand except Volta's."""
    atom = quad_atom(2 if role is Role.ACC else max(32 // slot_bits, 1))
    if role is Role.B:
        return atom.transposed()
    if warpgroup:
        return Atom((*atom.thread_steps, (16, 0), (32, 0)), (*atom.slot_steps, (8, 0)))
    return atom


def mma_layout(
    role: Role, shape: Coordinate, slot_bits: int, warpgroup: bool = False
) -> LaneLayout:
    return LaneLayout(mma_atom(role, slot_bits, warpgroup), shape)


def quad_pair_layout(role: Role, slot_bits: int, k_major: bool = True) -> LaneLayout:
    """One of the four products of an f16 `m8n8k4`; lane bits 2 and 3 say which.

    `k_major` is `.row` for A and `.col` for B.
    """
    product = ((0, 0), (0, 0))
    if role is Role.ACC and slot_bits == 32:
        atom = Atom(((1, 0), (0, 2), *product, (4, 0)), ((0, 1), (2, 0), (0, 4)))
    elif role is Role.ACC or k_major:
        atom = Atom(((1, 0), (2, 0), *product, (4, 0)), _run(8 if role is Role.ACC else 4))
    else:
        atom = Atom(((0, 1), (0, 2), *product, (4, 0)), ((1, 0), (2, 0)))
    atom = atom.transposed() if role is Role.B else atom
    return LaneLayout(atom, atom.shape)


def scale_layout(role: Role, blocks: int) -> LaneLayout:
    """The scales of one block-scaled MMA: [m, block] for A, [block, n] for B.

    Lanes that repeat here are told apart by the instruction's thread selector.
    """
    first_bit = (8, 0) if role is Role.A else (0, 0)
    atom = Atom((first_bit, (0, 0), (1, 0), (2, 0), (4, 0)), _run(blocks))
    atom = atom.transposed() if role is Role.B else atom
    return LaneLayout(atom, atom.shape)
