import pytest

from tests.cases import copies
from tests.moves.running import assert_expansion_agrees, run


@pytest.mark.parametrize("case", copies.CP_ASYNC, ids=str)
def test_cp_async_is_right_as_written_and_expanded(case):
    assert_expansion_agrees(case, native="sm_80", expanded="sm_75")


@pytest.mark.parametrize("target", ["sm_90", "sm_120"])
@pytest.mark.parametrize("case", copies.TMA, ids=str)
def test_tma_moves_a_box(case, target):
    run(case, target)
