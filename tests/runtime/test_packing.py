import ml_dtypes
import numpy as np
import pytest

from mmair.errors import ArgumentError
from mmair.runtime.packing import pack, unpack

NARROW = {"bool": 1, "int4": 4, "uint4": 4, "float4_e2m1fn": 4, "float6_e2m3fn": 6}


def test_the_lowest_bits_come_first():
    assert pack(np.array([1, -2, 7], ml_dtypes.int4)).tolist() == [0xE1, 0x07]
    assert pack(np.array([True, False, False, True, True])).tolist() == [0b11001]
    sixes = np.array([1, 2, 3, 63], np.uint8).view(ml_dtypes.float6_e3m2fn)
    assert pack(sixes).tobytes() == (1 | 2 << 6 | 3 << 12 | 63 << 18).to_bytes(3, "little")


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(8, 16, 24), (3, 5, 7), (0, 4, 0)])
def test_packing_agrees_with_packbits_and_unpacks(dtype, axis, shape):
    bits = NARROW[dtype]
    codes = np.random.default_rng(0).integers(0, 1 << bits, shape, np.uint8)
    packed = pack(codes.view(dtype), axis)
    for row, found in zip(rows(codes, axis), rows(packed, axis), strict=True):
        stream = np.unpackbits(row[:, None], axis=1, count=bits, bitorder="little")
        assert found.tobytes().rstrip(b"\0") == np.packbits(
            stream, None, "little"
        ).tobytes().rstrip(b"\0")
    again = unpack(packed, dtype, axis, count=shape[axis])
    assert again.dtype == dtype
    np.testing.assert_array_equal(again.view(np.uint8), codes)


def rows(array, axis):
    moved = np.moveaxis(array, axis, -1)
    return [moved[index] for index in np.ndindex(moved.shape[:-1])]


@pytest.mark.parametrize(("dtype", "used"), [("float4_e2m1fn", 8), ("float6_e3m2fn", 12)])
def test_eight_storage_bits_pad_each_sixteen_values(dtype, used):
    values = np.random.default_rng(0).integers(1, 16, 32, np.uint8).view(dtype)
    padded = pack(values, storage_bits=8)
    dense, zeros = pack(values).tobytes(), bytes(16 - used)
    assert padded.tobytes() == dense[:used] + zeros + dense[used:] + zeros
    assert unpack(padded, dtype, storage_bits=8).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pack(np.zeros(4, np.int8)), "int4.* are packed, not int8"),
        (lambda: pack(np.zeros(4, bool), axis=1), "has no axis 1"),
        (lambda: pack(np.zeros(4, "int4"), storage_bits=6), "is 4 or 8, not 6"),
        (lambda: unpack(np.zeros(4, np.int32), "int4"), "uint8 array, not int32"),
        (lambda: unpack(np.zeros(4, np.uint8), "float6_e2m3fn"), "groups of 3 bytes, not 4"),
        (lambda: unpack(np.zeros(4, np.uint8), "int4", count=9), "do not hold 9"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ArgumentError, match=message):
        attempt()
