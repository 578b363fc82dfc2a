"""What ops become on targets that lack them. Each module adds rules to `EXPANSIONS`."""

from mmair.passes.expand import copies, matrix_moves, sync, wgmma

__all__ = ["copies", "matrix_moves", "sync", "wgmma"]
