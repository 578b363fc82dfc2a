from textwrap import dedent

import pytest

import mmair.dialects  # noqa: F401
from mmair.syntax import parse

CANONICAL = """\
// The top of the file.

type Quad = vec<4xf32>
type Count = s32
func @f(%x: Count, %v: Quad) -> Count, Quad {  // after the brace
  %r, %_ = for %k = 0 to %x step 0x10 carry(%c = %v, %s: s64 = 0) {unroll = false} {
    yield %c, 0xff

    // before the brace
  }  // after the loop

  %y = if true {
    yield 1
  } else if false {
    yield 2
  } else {
    yield %x
  }
  for %k = s64(0) to s64(10) {
    call @g
  }
  cf.br ^head(%y)
^exit:
  return %q, %r
^head(%q: s32):  // after the label
  cf.cond_br true, ^exit, ^head(%q) {unroll = false}
}
func @g() -> f16, f32 {
  return 0.1, -inf
}
"""


def test_canonical_text_prints_as_written():
    assert str(parse(CANONICAL)) == CANONICAL


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("if true { call @g }", "if true {\n  call @g\n}"),
        ("if true { yield } else { }\nreturn", "if true {\n}"),
        ("for %i = 0 to 4 step 1 {}", "for %i = 0 to 4 {\n}"),
        ("call @g, // why\n 1", "// why\ncall @g, 1"),
    ],
)
def test_other_spellings_become_canonical(written, printed):
    body = str(parse(f"func @f() {{\n{written}\n}}")).splitlines()[1:-1]
    assert dedent("\n".join(body)) == printed
