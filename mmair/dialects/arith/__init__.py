"""Arithmetic, element by element, on scalars, vectors and fragments."""

from mmair.dialects.arith import arithmetic, bits, convert, logic

__all__ = ["arithmetic", "bits", "convert", "logic"]
