"""Tables of rewrites, written with the builder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from attrs import define, field

from mmair.builder import Expr
from mmair.builder.context import Scope, current, entering, make
from mmair.dialects.assembly import Emitted
from mmair.ir import Block, Operation, Rewriter, Value
from mmair.isa.targets import Target

_T = TypeVar("_T")
_Op = TypeVar("_Op", bound=Operation)
Replacement = Expr | Sequence[Expr] | None
"""The values for an op's results (an empty tuple if it has none), or None to leave it alone."""
Rule = Callable[[_Op, Target], Replacement]


@define(eq=False)
class Rules:
    """Rewrites by op class. They are tried in the order of their definition."""

    _rules: list[tuple[type[Operation], Rule[Any], str]] = field(factory=list)

    def on(self, cls: type[_Op], into: str = "") -> Callable[[Rule[_Op]], Rule[_Op]]:
        """A decorator that adds a rule for an op class or interface.

        `into` says what the op becomes. A rule without it is never reported.
        """

        def add(rule: Rule[_Op]) -> Rule[_Op]:
            # A rerun notebook cell replaces its rule, which would otherwise be tried first.
            if rule.__module__ == "__main__" and rule.__qualname__.isidentifier():
                stale = "__main__", rule.__qualname__, cls.__qualname__
                self._rules = [
                    (on, old, text)
                    for on, old, text in self._rules
                    if (old.__module__, old.__qualname__, on.__qualname__) != stale
                ]
            self._rules.append((cls, rule, into))
            return rule

        return add

    def __iter__(self) -> Iterator[Rule[Any]]:
        return (rule for _, rule, _ in self._rules)

    def __or__(self, other: Rules) -> Rules:
        return Rules(self._rules + other._rules)

    def apply(
        self,
        root: Operation,
        target: Target,
        report: Callable[[Operation, str], object] | None = None,
    ) -> bool:
        """Rewrite until no rule applies. `report` hears of each original op that was replaced."""
        by_class: dict[type, list[tuple[Rule[Any], str]]] = {}
        depth = 0

        def pattern(op: Operation) -> Sequence[Value] | None:
            nonlocal depth
            if (cls := type(op)) not in by_class:
                by_class[cls] = [
                    (rule, into) for on, rule, into in self._rules if isinstance(op, on)
                ]
            for rule, into in by_class[cls]:
                depth += 1
                made = rule(op, target)
                depth -= 1
                if made is not None:
                    if report and into and not depth:
                        report(op, into)
                    return [made.value] if isinstance(made, Expr) else [each.value for each in made]
            return None

        rewriter = Rewriter(Block(), pattern=pattern)
        with entering(Scope(rewriter, for_user=False)):
            return rewriter.run(root)


LOWERINGS = Rules()
"""For ops that no target has as they stand."""
EXPANSIONS = Rules()
"""For ops that some targets have and others lack."""


def has(target: Target, op: Emitted) -> bool:
    """Whether the target can emit the op as written."""
    return all(feature in target for feature in op.features())


def once(key: Hashable, build: Callable[[], _T]) -> _T:
    """What `build` makes from pure ops, or what it made for this key if that is in sight."""
    return current().inserter.once(key, build)


def remake(op: Operation, operands: Sequence[Expr], types: Any = None) -> list[Expr]:
    """The same op on other operands. Its results keep their types unless others are given."""
    types = [each.type for each in op.results] if types is None else types
    values = [each.value for each in operands]
    return [*map(Expr, make(type(op), values, op.attributes, types, op.keywords))]
