"""What a simulated run did."""

from __future__ import annotations

from attrs import frozen


@frozen
class Report:
    """Counts from one run. None of them is a time on a GPU."""

    kernel: str
    card: str
    instructions: int
    """Each counts once for a warp."""
    multiply_adds: int
    seconds: float
    """Spent simulating."""
    output: str
    """What the kernel printed. It has also gone to standard output."""
    warnings: tuple[str, ...]
