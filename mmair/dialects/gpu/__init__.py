"""What every GPU kernel needs: its shape, thread numbers, memory, synchronization, printing."""

from mmair.dialects.gpu import debug, kernel, memory, sync

__all__ = ["debug", "kernel", "memory", "sync"]
