import re

import pytest


def test_it_names_the_device_and_labels_the_simulators_speed(mmair):
    status, out, _ = mmair("gemm --device sim --size 136x264x72")
    assert status == 0
    kernel, device, error, speed = out.splitlines()
    assert kernel == "kernel  bf16 GEMM for sm_90a, M=136 N=264 K=72"
    assert device == "device  the CPU simulator"
    # Rounding to bf16 costs up to half of a step of 2**-7.
    assert 0 < float(re.fullmatch(r"error   (\S+) .*: ok", error)[1]) < 2**-8
    assert "the simulator's own speed" in speed


@pytest.mark.parametrize("precision", ["tf32", "e4m3", "int8", "binary"])
def test_other_precisions(mmair, precision):
    status, out, _ = mmair(f"gemm --device sim --size 128 --precision {precision}")
    assert status == 0
    assert ": ok\n" in out


@pytest.mark.parametrize("wrong", [0, float("nan")])
def test_a_wrong_product_fails_and_gets_no_speed(mmair, monkeypatch, wrong):
    monkeypatch.setattr("mmair.Kernel.__call__", lambda kernel, a, b, out, **_: out.fill(wrong))
    status, out, _ = mmair("gemm --device sim --size 16")
    assert status == 1
    assert out.endswith(": WRONG\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 8x8", "one positive number or three"),
        ("--size 0", "one positive number or three"),
        ("--size 8000000", "is over 2,147,483,648 elements"),
        ("--size 8x8x9", "whole 16 bytes"),
        ("--precision bf17", "did you mean 'bf16'?"),
        ("--arch sm_81", "unknown target"),
    ],
)
def test_a_mistake_gets_one_message(mmair, options, message):
    status, out, err = mmair(f"gemm --device sim {options}")
    assert (status, out) == (1, "")
    assert message in err
