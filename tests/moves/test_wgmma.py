import pytest

from tests.cases import warpgroups
from tests.moves.running import assert_expansion_agrees


@pytest.mark.parametrize("case", warpgroups.CASES, ids=str)
def test_wgmma_is_right_as_written_and_expanded(case):
    assert_expansion_agrees(case, native="sm_90a", expanded="sm_89")
