"""Portable operations on whole tiles. Each picks the best instructions that the target has."""

from mmair.dialects.tile import products, transfers, values

__all__ = ["products", "transfers", "values"]
