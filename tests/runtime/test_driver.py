"""The GPU path, in processes whose driver is the stand-in."""

import sys

import pytest

from tests.runtime import standin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is an ELF library")

LAUNCH_TWICE = """
import numpy as np
from mmair.errors import DriverError
from tests.runtime.programs import add
from tests.runtime.standin.driver import variable

variable("init_status").value = {status}
x = np.zeros((1, 1), np.int32)
for device in None, None, "gpu", "sim":
    try:
        add()(x, x, 1, device=device)
    except DriverError as error:
        print(error)
print("launched", x.item())
"""


def test_launches_on_the_stand_in():
    files = ["tests/runtime/gpu_cases.py", "tests/runtime/test_host_arrays.py"]
    assert " passed" in standin.check("-m", "pytest", "-q", "-p", "no:cacheprovider", *files)


def test_with_no_card_the_simulator_runs_and_says_so_once():
    output = standin.check("-c", LAUNCH_TWICE.format(status=100))
    assert output.count("no GPU found; kernels run on the CPU simulator") == 1
    assert output.count("there is no GPU here") == 1
    assert output.endswith("launched 3\n")


def test_a_gpu_that_fails_to_start_is_an_error():
    output = standin.check("-c", LAUNCH_TWICE.format(status=803))
    assert output.count("starting the GPU failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH") == 3
    assert output.endswith("launched 1\n")
