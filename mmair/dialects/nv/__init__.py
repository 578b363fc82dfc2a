"""NVIDIA's instructions, one op each, named as PTX names them."""

from mmair.dialects.nv import asm, copies, matrix_moves, mma, sync, wgmma

__all__ = ["asm", "copies", "matrix_moves", "mma", "sync", "wgmma"]
