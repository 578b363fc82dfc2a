"""Tools for testing ops, passes and kernels."""

from __future__ import annotations

import difflib

from mmair import syntax
from mmair.ir import Operation, structurally_equal


def assert_round_trips(module: Operation) -> None:
    """Assert that the module's text parses to an equal module, which prints the same text."""
    text = syntax.format_op(module)
    reparsed = syntax.parse(text, "<printed>")
    reprinted = syntax.format_op(reparsed)
    if reprinted != text:
        changes = difflib.unified_diff(text.split("\n"), reprinted.split("\n"), lineterm="")
        raise AssertionError("the text changes when printed again:\n" + "\n".join(changes))
    if not structurally_equal(module, reparsed):
        raise AssertionError(f"this text parses to other IR than it was printed from:\n{text}")
