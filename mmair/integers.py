"""Arithmetic on sizes and addresses."""

from __future__ import annotations


def ceil_div(size: int, unit: int) -> int:
    """How many units cover the size."""
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    return size + -size % unit


def lowest_bit(number: int) -> int:
    """The largest power of two that divides the number, or 0 for 0."""
    return number & -number
