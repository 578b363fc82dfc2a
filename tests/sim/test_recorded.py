"""The simulator gives the bits that real cards gave to `python -m tests.gpu`."""

import pytest

from tests.gpu import recordings
from tests.gpu.catalogue import GROUPS

RECORDED = [recordings.load(path) for path in sorted(recordings.FOLDER.glob("*.json.gz"))]


@pytest.mark.parametrize(
    ("card", "group", "name"),
    [
        pytest.param(card, group, name, id=f"{card['target']}-{name}")
        for card in RECORDED
        for group, cases in card["cases"].items()
        for name in cases
    ],
)
def test_replay(card, group, name):
    assert not card["card"].startswith(recordings.STAND_IN), "this was not recorded on a GPU"
    if name not in GROUPS[group]:
        pytest.skip("no case has this name")
    recordings.replay(card["target"], group, name, card["cases"][group][name])
