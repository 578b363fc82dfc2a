"""Block order and dominance."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from mmair.ir.core import Block, Region

_Node = TypeVar("_Node", bound=Hashable)


def reverse_postorder(entry: _Node, successors: Callable[[_Node], Sequence[_Node]]) -> list[_Node]:
    """The nodes that `entry` reaches, each after all that dominate it."""
    order, seen = [], {entry}
    stack = [(entry, reversed(successors(entry)))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, reversed(successors(child))))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]


def definition_order(region: Region) -> list[Block]:
    """The blocks, such that definitions come before their uses. Unreachable blocks are last."""
    if len(region.blocks) < 2:
        return region.blocks
    reached = reverse_postorder(region.entry, lambda block: block.successors)
    return list(dict.fromkeys([*reached, *region.blocks]))


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each reachable block, the blocks that it immediately dominates.

    This is the iteration of Cooper, Harvey and Kennedy.
    """
    if len(region.blocks) == 1:
        return {region.entry: []}
    order = reverse_postorder(region.entry, lambda block: block.successors)
    rank = {block: index for index, block in enumerate(order)}
    parent = {region.entry: region.entry}

    def meet(left: Block, right: Block) -> Block:
        while left is not right:
            if rank[left] < rank[right]:
                left, right = right, left
            left = parent[left]
        return left

    changed = True
    while changed:
        changed = False
        for block in order[1:]:
            # Latest first: a chain of early exits to one block is then climbed only once.
            sources = [branch.block for branch in block.uses if branch.block in parent]
            common, *others = sorted(sources, key=rank.__getitem__, reverse=True)
            for other in others:
                common = meet(common, other)
            changed |= parent.get(block) is not common
            parent[block] = common
    tree: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order[1:]:
        tree[parent[block]].append(block)
    return tree
