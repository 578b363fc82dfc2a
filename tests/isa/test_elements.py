"""Element types, held to NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from mmair.isa.elements import Element

SMALL_FLOATS = [Element[name] for name in ("f16", "bf16", "e4m3", "e5m2", "e2m3", "e3m2", "e2m1")]


def every_finite_value(element):
    codes = np.arange(1 << element.bits, dtype=np.uint16 if element.bits > 8 else np.uint8)
    with np.errstate(invalid="ignore"):
        values = codes.view(element.dtype).astype(np.float64)
    return codes[np.isfinite(values)], values[np.isfinite(values)]


@pytest.mark.parametrize("element", SMALL_FLOATS, ids=str)
def test_every_value_encodes_as_its_code(element):
    codes, values = every_finite_value(element)
    assert [element.encode(value) for value in values.tolist()] == codes.tolist()
    assert element.largest == float(ml_dtypes.finfo(element.dtype).max)


@pytest.mark.parametrize("element", SMALL_FLOATS, ids=str)
def test_ties_round_to_even(element):
    values = np.unique(every_finite_value(element)[1])
    ties = (values[1:] + values[:-1]) / 2
    expected = ties.astype(element.dtype).astype(np.float64)
    assert [element.round(tie) for tie in ties.tolist()] == expected.tolist()


def test_integers_wrap():
    assert Element.s8.wrap(200) == np.uint8(200).view(np.int8)
    assert Element.u16.wrap(-1) == np.int16(-1).view(np.uint16)
