"""`matmul` on device arrays, with the stand-in driver, and under `torch.compile`."""

import numpy as np
import pytest

import mmair
from tests.kernels.products import product, small_integers
from tests.runtime import standin


def test_on_the_standin_driver():
    output = standin.check(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels/on_driver.py"
    )
    assert " passed" in output


def test_torch_in_gives_torch_out_and_compiles():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, shape, np.float32) for shape in ((2, 8, 32), (32, 16)))
    weights = small_integers(rng, (32, 16), np.dtype("int4"))
    packed = torch.from_numpy(mmair.pack(weights, axis=0))

    def layer(x, w, bias):
        dense = mmair.matmul(x, w, bias=bias, activation="relu", device="sim")
        return dense + mmair.matmul(x, mmair.Packed(packed, "int4"), alpha=2.0, device="sim")

    arguments = torch.from_numpy(a).half(), torch.from_numpy(b).half(), torch.ones(16)
    expected = np.maximum(product(a, b) + 1, 0) + 2 * product(a, weights)
    for function in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        made = function(*arguments)
        assert made.dtype == torch.float16
        np.testing.assert_array_equal(made.numpy(), expected)
