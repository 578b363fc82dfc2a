"""The architectures that mmair compiles for, and what each of them can do."""

from __future__ import annotations

from enum import Enum

from attrs import frozen

from mmair.errors import TargetError, listing, suggestion
from mmair.integers import round_up

WARP = 32
WARPGROUP = 128
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PORTABLE_CLUSTER = 8
MAX_CLUSTER = 16
NAMED_BARRIERS = 16
REGISTER_FILE = 65536
"""32-bit registers in one multiprocessor."""
REGISTER_COUNTS = range(24, 257, 8)
"""How many of them a thread can hold."""

MULTIPROCESSORS = "SMS"
"""What a kernel's default grid calls the number of them on the card."""

PtxVersion = tuple[int, int]


def registers_at_entry(threads: int, resident: int) -> int:
    """What each thread starts with, where `resident` blocks share a multiprocessor.

    Each of its four schedulers has a quarter of the file, so warps count in whole fours.
    """
    fitting = REGISTER_FILE // round_up(round_up(threads, WARP) * resident, WARPGROUP)
    return min(fitting - fitting % REGISTER_COUNTS.step, REGISTER_COUNTS[-1])


@frozen(cache_hash=True)
class Target:
    """An SM architecture. Ask what it can do with `feature in target`: they are not ordered."""

    name: str
    ptx: PtxVersion
    """The lowest PTX version that knows the name."""
    shared_bytes: int
    """The most shared memory that one block can have."""

    def __str__(self) -> str:
        return self.name

    def __contains__(self, feature: Feature) -> bool:
        return self.name in feature.targets

    @property
    def card(self) -> str:
        """The name without its `a` suffix: the hardware that runs this target's code."""
        return self.name.removesuffix("a")

    @staticmethod
    def named(name: str | Target) -> Target:
        """The target written as `sm_90a`, `SM_90A`, `sm90a` or `90a`."""
        spelled = "sm_" + str(name).strip().lower().removeprefix("sm").removeprefix("_")
        if spelled not in TARGETS:
            hint = suggestion(spelled, TARGETS) or "."
            raise TargetError(f"unknown target '{name}'{hint} The targets are {listing(TARGETS)}")
        return TARGETS[spelled]


TARGETS = {
    name: Target(name, ptx, shared_kib * 1024)
    for name, ptx, shared_kib in [
        ("sm_61", (5, 0), 48),
        ("sm_70", (5, 1), 96),
        ("sm_75", (6, 3), 64),
        ("sm_80", (7, 0), 163),
        ("sm_86", (7, 1), 99),
        ("sm_89", (7, 8), 99),
        ("sm_90", (7, 8), 227),
        ("sm_90a", (8, 0), 227),
        ("sm_100a", (8, 6), 227),
        ("sm_120", (8, 7), 99),
        ("sm_120a", (8, 7), 99),
    ]
}


def _since(first: str) -> tuple[str, ...]:
    names = tuple(TARGETS)
    return names[names.index(first) :]


class Feature(Enum):
    """A group of instructions: what it is, the PTX version it needs, and who assembles it."""

    DP4A = "dp4a", (5, 0), _since("sm_61")
    WARP_SYNC = "shuffles and warp barriers", (6, 0), _since("sm_61")
    SCOPED_MEMORY = "scoped fences and atomics", (6, 0), _since("sm_70")
    WMMA_F16 = "f16 wmma", (6, 3), _since("sm_70")
    WMMA_S8 = "8-bit wmma", (6, 3), _since("sm_75")
    WMMA_BF16 = "bf16 wmma", (7, 0), _since("sm_80")
    LDMATRIX = "ldmatrix", (6, 5), _since("sm_75")
    MOVMATRIX = "movmatrix", (7, 8), _since("sm_75")
    STMATRIX = "stmatrix", (7, 8), _since("sm_90")
    NARROW_MATRIX_MOVES = "8-, 6- and 4-bit matrix moves", (8, 6), ("sm_100a", "sm_120a")
    MMA_VOLTA = "quad-pair mma.sync", (6, 4), _since("sm_70")
    MMA_TURING = "warp-wide mma.sync", (6, 5), _since("sm_75")
    MMA_XOR_POPC = "1-bit mma.sync", (7, 0), _since("sm_75")
    MMA_AMPERE = "Ampere's mma.sync forms", (7, 0), _since("sm_80")
    MMA_AND_POPC = "and.popc mma.sync", (7, 1), _since("sm_80")
    MMA_F64_M16 = "m16 f64 mma.sync", (7, 8), _since("sm_90")
    MMA_FP8 = "fp8 mma.sync", (8, 4), _since("sm_89")
    MMA_FP8_SMALL = "fp8 mma.sync with k16 or f16 sums", (8, 7), _since("sm_89")
    MMA_F8F6F4 = "fp6, fp4 and block-scaled mma.sync", (8, 7), ("sm_120a",)
    WGMMA = "wgmma", (8, 0), ("sm_90a",)
    WGMMA_MIXED_SIGNS = "wgmma of s8 with u8", (8, 4), ("sm_90a",)
    CP_ASYNC = "cp.async", (7, 0), _since("sm_80")
    MBARRIER = "mbarriers", (7, 1), _since("sm_80")
    TRANSACTION_BARRIER = "transaction barriers", (8, 0), _since("sm_90")
    TMA = "TMA", (8, 0), _since("sm_90")
    TMA_CTA = "TMA into .shared::cta", (8, 6), _since("sm_100a")
    PROXY_FENCE = "proxy fences", (8, 0), _since("sm_90")
    CLUSTER = "clusters", (8, 0), _since("sm_90")
    ELECT = "elect", (8, 0), _since("sm_90")
    SETMAXNREG = "setmaxnreg", (8, 0), ("sm_90a", "sm_100a", "sm_120a")
    TANH = "tanh.approx", (7, 0), _since("sm_75")
    CVT_AMPERE = "bf16, tf32 and paired conversions", (7, 0), _since("sm_80")
    CVT_FP8 = "fp8 conversions", (8, 1), _since("sm_89")
    CVT_FP6_FP4 = "fp6, fp4 and ue8m0 conversions", (8, 6), ("sm_100a", "sm_120a")

    def __init__(self, description: str, ptx: PtxVersion, targets: tuple[str, ...]) -> None:
        self.description = description
        self.ptx = ptx
        self.targets = targets

    __hash__ = object.__hash__
