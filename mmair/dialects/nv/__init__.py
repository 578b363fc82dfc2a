"""NVIDIA's instructions, one op each, named as PTX names them."""

from mmair.dialects.nv import asm, copies, matrix_moves, mma, permute, quad_pairs, sync, wgmma, wmma

__all__ = ["asm", "copies", "matrix_moves", "mma", "permute", "quad_pairs", "sync", "wgmma", "wmma"]
