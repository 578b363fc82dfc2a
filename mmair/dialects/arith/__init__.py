"""Arithmetic, element by element, on scalars, vectors and fragments."""

from mmair.dialects.arith import bits, convert, elementwise

__all__ = ["bits", "convert", "elementwise"]
