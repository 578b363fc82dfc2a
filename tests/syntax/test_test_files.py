"""The runner of `.mmair` test files passes what is right and fails what is not."""

import re
from pathlib import Path

import pytest

from mmair.errors import MmairError
from mmair.testing import cases

KERNEL = """\
kernel @k(%out: ptr<global, s32>, %x: s32) {threads = 32} {
  %y = arith.add %x, 0
  %z = arith.mul %y, %y
  gpu.store %out, %z
}
"""
WRONG = KERNEL.replace("%y, %y", "%y, 0.5")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.mmair").write_text(text)
        return cases(tmp_path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        KERNEL,
        f"// CHECK: arith.add ..., 0\n// CHECK: gpu.store   %out\n{KERNEL}",
        f"// PASSES: simplify, dce\n// CHECK: arith.mul %x, %x\n// CHECK-NOT: arith.add\n{KERNEL}",
        f"// TARGET: 75\n// PTX: .target sm_75\n// PTX: mul.lo\n// PTX-NOT: add.s32\n{KERNEL}",
        WRONG.replace("0.5", "0.5  // ERROR: is not a value of type s32"),
        WRONG.replace("  %z =", "  // ERROR: literal 0.5\n\n  // a remark\n  %z ="),
    ],
)
def test_what_is_right_passes(read, text):
    (case,) = read(text)
    assert case.run() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WRONG, "is not a value of type s32"),
        (f"// CHECK: arith.sub\n{KERNEL}", "t.mmair:1: CHECK: arith.sub: not found"),
        (f"// CHECK: gpu.store\n// CHECK: arith.add\n{KERNEL}", "after the match before it"),
        (f"// CHECK-NOT: arith.add\n{KERNEL}", "arith.add: found"),
        (f"// PTX: div\n{KERNEL}", "PTX: div: not found"),
        (f"// ERROR: anything\n{KERNEL}", "there was no error"),
        (f"// ERROR: literal 0.5\n{WRONG}", "another error came"),
        (WRONG.replace("0.5", "0.5  // ERROR: something else"), "another error came"),
    ],
)
def test_what_is_wrong_fails(read, text, message):
    (case,) = read(text)
    with pytest.raises(AssertionError, match=message):
        case.run()


def test_cases_keep_their_lines_and_multiply_by_targets(read):
    found = read(f"// A remark.\n// ---- good\n// TARGET: 80, 90a\n{KERNEL}// ----\n{WRONG}")
    assert list(map(str, found)) == ["t-good-sm_80", "t-good-sm_90a", "t-10-sm_90a"]
    with pytest.raises(AssertionError, match=r"t\.mmair:12:8: error"):
        found[-1].run()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// CHEK: a", "did you mean 'CHECK'"),
        ("// CHECK:", "says nothing"),
        ("// ERROR: a\n// ERROR: b", "start a new case"),
    ],
)
def test_a_directive_that_would_check_nothing_is_refused(read, text, message):
    with pytest.raises(MmairError, match=message):
        read(text)


def test_the_file_in_the_manual_passes(read):
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    first, second = read(re.search(r"```\n(// ----.*?)```", manual, re.DOTALL)[1])
    assert first.run() is second.run() is None
