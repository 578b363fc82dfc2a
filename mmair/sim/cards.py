"""Which known card stands for a target, and whether one can run PTX written for another."""

from __future__ import annotations

import re
from functools import cache

from mmair.errors import TargetError
from mmair.isa.targets import TARGETS, Target


def _number(name: str) -> int:
    found = re.fullmatch(r"(?:sm|compute)?_?(\d{2,3})[af]?", name.strip().lower())
    return int(found[1]) if found else _number(Target.named(name).name)


@cache
def nearest_target(name: str) -> Target:
    """The target itself, or the newest before it: sm_86 for sm_87, sm_100a for sm_103a."""
    older = [target for target in TARGETS.values() if _number(target.name) <= _number(name)]
    return TARGETS.get(name) or (older[-1] if older else next(iter(TARGETS.values())))


def card_for(written: str, card: str | Target | None) -> Target:
    """The card to compute as, for PTX whose `.target` is `written`."""
    name = str(card or written)
    newer = _number(name) - _number(written)
    if newer < 0 or (newer and written.endswith("a")):
        raise TargetError(f"{name} cannot run PTX that was written for {written}")
    return nearest_target(name)
