"""Unusual input, much of which once crashed the compiler or gave PTX that ptxas refuses."""

from pathlib import Path

import pytest

import mmair
from mmair.testing import cases


@pytest.mark.parametrize("case", cases(Path(__file__).parent / "files"), ids=str)
def test_file(case):
    case.run()


def test_a_condition_can_come_from_a_long_chain():
    chain = "".join(f"%v{n + 1} = arith.add %v{n}, 1\n" for n in range(2000))
    body = f"%v0 = gpu.thread_id\n{chain}%p = arith.cmp.lt %v2000, 2032\nif %p {{ gpu.barrier }}"
    module = mmair.parse(f"kernel @k() {{threads = 32}} {{\n{body}\n}}")
    assert "bar.sync" in mmair.compile(module, "sm_80").ptx
