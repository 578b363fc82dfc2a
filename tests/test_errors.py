import pytest

from mmair.errors import EXCERPT_WIDTH, Location


def test_a_short_line_is_shown_whole():
    where = Location("k.mmair", 2, 3, source="one\n%a\tb")
    assert where.annotate("error: no") == "k.mmair:2:3: error: no\n  %a b\n    ^"


@pytest.mark.parametrize(("before", "after"), [(0, 9000), (9000, 0), (9000, 9000), (90, 90)])
def test_a_long_line_is_cut_round_the_caret(before, after):
    where = Location("k.mmair", 1, before + 1, source="a" * before + "X" + "b" * after)
    _, line, caret = where.annotate("error: no").split("\n")
    assert len(line) <= EXCERPT_WIDTH + len("  ......")
    assert line[caret.index("^")] == "X"
    assert (line.startswith("  ..."), line.endswith("...")) == (before > 0, after > 0)
