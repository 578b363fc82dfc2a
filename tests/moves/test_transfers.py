import pytest

from tests.cases import transfers
from tests.moves.running import run


@pytest.mark.parametrize("target", ["sm_61", "sm_120a"])
@pytest.mark.parametrize("case", transfers.CASES, ids=str)
def test_a_window_arrives_by_every_road(case, target):
    kernel, _ = run(case, target)
    assert not kernel.expansions
