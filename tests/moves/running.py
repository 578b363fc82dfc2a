"""Runs a case on the simulator, after ptxas has accepted its PTX."""

import numpy as np

import mmair
from tests.assembly import assert_assembles


def run(case, target):
    """Check the case on one target. Returns the kernel and its arguments after the launch."""
    kernel = mmair.compile(case.build(target), target)
    assert_assembles(kernel)
    arguments = case.arguments(np.random.default_rng(0))
    kernel(*arguments, device="sim")
    case.check(arguments)
    return kernel, arguments
