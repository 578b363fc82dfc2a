"""A kernel that does next to nothing, for timing launches."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmair.bench.products import WrongResult

THREADS = 128
SOURCE = f"""
kernel @add(%out: gmem<Nxf32>, %x: gmem<Nxf32>, %y: gmem<Nxf32>,
            %count: s32) {{threads = {THREADS}}} {{
  %i = gpu.thread_id
  %inside = arith.cmp.lt %i, %count
  %a = gpu.load %x[%i], mask=%inside
  %b = gpu.load %y[%i], mask=%inside
  %sum = arith.add %a, %b
  gpu.store %out[%i], %sum, mask=%inside
}}"""
X, Y = np.random.default_rng(0).standard_normal((2, THREADS), np.float32)


def blank() -> NDArray[Any]:
    return np.full(THREADS, np.nan, np.float32)


def error(out: NDArray[Any]) -> float:
    if not np.array_equal(out, X + Y):
        raise WrongResult("wrong result: the sums differ from NumPy's")
    return 0.0
