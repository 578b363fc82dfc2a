"""Names for printing: the ones that values and blocks have, made legal and unique."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count

from mmair.ir import Operation, Value


class Names:
    """The names in sight in one scope. They go out of sight in the reverse order of coming in."""

    def __init__(self, all_names: Callable[[], set[str | None]], unnamed: str = "") -> None:
        self.in_sight: dict[str, None] = {}
        self._all_names = all_names
        self._unnamed = unnamed
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    @cached_property
    def _spoken_for(self) -> set[str | None]:
        """A made-up name must not take the one that something further down has."""
        return self._all_names()

    def claim(self, wanted: str | None) -> str:
        name = wanted or "_"
        if not (name.isascii() and name.isidentifier()):
            name = re.sub(r"[^A-Za-z0-9_]", "_", name)
        if name == "_" or name in self.in_sight or (name != wanted and name in self._spoken_for):
            stem = self._unnamed if name == "_" or name.isdigit() else f"{name}_"
            candidates = (f"{stem}{suffix}" for suffix in self._suffixes[stem])
            name = next(c for c in candidates if not (c in self.in_sight or c in self._spoken_for))
        self.in_sight[name] = None
        return name

    def keep_first(self, number: int) -> None:
        while len(self.in_sight) > number:
            self.in_sight.popitem()


def value_names(root: Operation) -> Names:
    """An empty scope for the values in and around an op."""
    return Names(lambda: {value.name for value in _values(root)})


def _values(root: Operation) -> Iterator[Value]:
    for op in root.walk():
        yield from op.results
        for region in op.regions:
            for block in region.blocks:
                yield from block.arguments
