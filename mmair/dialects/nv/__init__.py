"""NVIDIA's instructions, one op each, named as PTX names them."""

from mmair.dialects.nv import asm, copies, matrix_moves, mma, permute, sync, wgmma

__all__ = ["asm", "copies", "matrix_moves", "mma", "permute", "sync", "wgmma"]
