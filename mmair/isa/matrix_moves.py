"""The forms of `ldmatrix` and `stmatrix`."""

from __future__ import annotations

from enum import Enum, StrEnum
from functools import total_ordering
from typing import Self

from attrs import frozen

from mmair.errors import ParseError, listing
from mmair.isa.layouts import Atom, LaneLayout, quad_atom
from mmair.isa.targets import Feature


class MatrixMoveTransposition(StrEnum):
    """Whether a form may, must or cannot take `.trans`."""

    OPTIONAL = "optional"
    REQUIRED = "required"
    UNAVAILABLE = "unavailable"

    def admits(self, transposed: bool) -> bool:
        return self is not (self.UNAVAILABLE if transposed else self.REQUIRED)


@frozen
class _Move:
    rows: int
    """The 16-byte rows of one matrix, each named by one lane."""
    element_bits: int
    transposition: MatrixMoveTransposition
    transposed_atom: Atom | None = None


_QUADS = ((1, 0), (2, 0), (4, 0))
_OPTIONAL, _REQUIRED, _UNAVAILABLE = MatrixMoveTransposition
_B16 = _Move(8, 16, _OPTIONAL, quad_atom(2).transposed())
_M16N16 = Atom(((0, 4), (0, 8), *_QUADS), ((0, 1), (0, 2), (8, 0))).transposed()
_M16N8 = Atom(((0, 2), (0, 4), *_QUADS), ((0, 1), (8, 0))).transposed()
_MOVES = {
    "m8n8.b16": _B16,
    "m8n16.b8x16.b4x16_p64": _Move(8, 4, _UNAVAILABLE),
    "m8n16.b8x16.b6x16_p32": _Move(8, 6, _UNAVAILABLE),
    "m16n16.b8": _Move(16, 8, _REQUIRED, _M16N16),
    "m16n16.b8x16.b4x16_p64": _Move(16, 4, _REQUIRED, _M16N16),
    "m16n16.b8x16.b6x16_p32": _Move(16, 6, _REQUIRED, _M16N16),
    "m16n8.b8": _Move(8, 8, _REQUIRED, _M16N8),
}


@total_ordering
class MatrixMoveForm(Enum):
    """The shape of each matrix that one instruction moves, and the width of its elements.

    A form's value is its PTX spelling, so it serializes as that string.
    """

    def __init__(self, spelling: str) -> None:
        self.shape, _, self.type = spelling.partition(".")
        self._move = _MOVES[spelling]
        self.rows = self._move.rows
        self.element_bits = self._move.element_bits
        self.slot_bits = max(self.element_bits, 8)

    def __str__(self) -> str:
        return f"{self.shape}.{self.type}"

    def __lt__(self, other: Self) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        forms = list(type(self))
        return forms.index(self) < forms.index(other)

    @classmethod
    def parse(cls, text: str) -> Self:
        """The form with this PTX spelling or member name."""
        for form in cls:
            if text in (form.value, form.name):
                return form
        raise ParseError(f"'{text}' is not one of the forms {listing(cls)}")

    @property
    def feature(self) -> Feature:
        raise NotImplementedError

    def registers_per_matrix(self) -> int:
        """The 32-bit registers that each lane has for one matrix."""
        return self.rows // 8

    def transposition(self) -> MatrixMoveTransposition:
        return self._move.transposition

    def admits_matrix_count(self, count: int) -> bool:
        """Whether one instruction can move this many matrices; a warp names at most 32 rows."""
        return count in (1, 2, 4) and count * self.rows <= 32

    def layout(self, count: int, transposed: bool) -> LaneLayout:
        """Where slots come from: (the lane that names the row, the element in that row)."""
        atom = self._move.transposed_atom if transposed else quad_atom(32 // self.slot_bits)
        assert atom is not None, f"{self} cannot transpose"
        return LaneLayout(atom, (count * self.rows, 128 // self.slot_bits))


class LdMatrixForm(MatrixMoveForm):
    """The form of `nv.ldmatrix`. The 4- and 6-bit forms widen each value into a byte's low bits."""

    M8N8B16 = "m8n8.b16"
    M8N16B4x16P64 = "m8n16.b8x16.b4x16_p64"
    M8N16B6x16P32 = "m8n16.b8x16.b6x16_p32"
    M16N16B8 = "m16n16.b8"
    M16N16B4x16P64 = "m16n16.b8x16.b4x16_p64"
    M16N16B6x16P32 = "m16n16.b8x16.b6x16_p32"

    @property
    def feature(self) -> Feature:
        return Feature.LDMATRIX if self.element_bits == 16 else Feature.NARROW_MATRIX_MOVES


class StMatrixForm(MatrixMoveForm):
    """The form of `nv.stmatrix`."""

    M8N8B16 = "m8n8.b16"
    M16N8B8 = "m16n8.b8"

    @property
    def feature(self) -> Feature:
        return Feature.STMATRIX if self.element_bits == 16 else Feature.NARROW_MATRIX_MOVES
