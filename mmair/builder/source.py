"""What the builder learns from the Python code that calls it."""

from __future__ import annotations

import ast
import dis
import inspect
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import Any

from mmair.errors import Location, MmairError, VerifyError

_PLUMBING = ("mmair.builder.", "contextlib")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")
_BLOCKS = ("loop", "when", "otherwise")

name_file: Callable[[str], str] = str
"""What locations call a Python file. A notebook sets this, to name its cells."""


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    name: str = frame.f_globals.get("__name__", "")
    return name.startswith(packages)


def _calling_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and _is_in(frame, _PLUMBING):
        frame = frame.f_back
    return frame


@lru_cache(maxsize=4096)
def _locate(code: CodeType, file: str, offset: int) -> Location:
    line, _, column, _ = next(islice(code.co_positions(), offset // 2, None))
    return Location(file, line or code.co_firstlineno, (column or 0) + 1)


def caller() -> Location:
    """The innermost line of Python that is outside the builder."""
    frame = _calling_frame()
    return _locate(frame.f_code, name_file(frame.f_code.co_filename), frame.f_lasti)


def start_of(function: Callable[..., Any]) -> Location:
    code = inspect.unwrap(function).__code__
    return Location(name_file(code.co_filename), code.co_firstlineno)


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=4096)
def _stored_after(code: CodeType, offset: int) -> tuple[str, ...]:
    instructions = _instructions(code)
    start = bisect_right(instructions, offset, key=lambda each: each.offset)
    names: list[str] = []
    for step in islice(instructions, start, None):
        if step.opname.startswith(_STORES):
            # From Python 3.13 on, one instruction may store a variable and store or load another.
            given = [step.argval] if isinstance(step.argval, str) else step.argval
            names += given[: step.opname.count("STORE")]
        elif step.opname != "UNPACK_SEQUENCE":
            break
    # In `x, y = f(), g()` the stores that follow the first are for other values.
    return tuple(names if instructions[start].opname == "UNPACK_SEQUENCE" else names[:1])


def assigned_names() -> tuple[str, ...]:
    """The variables in which that line is about to store what the builder gives it."""
    frame = _calling_frame()
    return _stored_after(frame.f_code, frame.f_lasti)


def blame_user(error: MmairError) -> MmairError:
    """The error, with a location and a traceback that end at the user's own line."""
    steps = []
    step = error.__traceback__
    while step is not None:
        if not _is_in(step.tb_frame, ("mmair.", "attr.", "contextlib")):
            steps.append(step)
        step = step.tb_next
    if not steps:
        return error.with_traceback(None)
    code = steps[-1].tb_frame.f_code
    error.location = error.location or _locate(
        code, name_file(code.co_filename), steps[-1].tb_lasti
    )
    kept = None
    for step in reversed(steps):
        kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return error.with_traceback(kept)


def _opens_block(node: ast.AST) -> bool:
    calls = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
    callees = [ast.unparse(call.func) for call in calls if isinstance(call, ast.Call)]
    return any(callee.rpartition(".")[2] in _BLOCKS for callee in callees)


def _escapes(node: ast.AST, banned: tuple[type[ast.stmt], ...] = ()) -> Iterator[ast.stmt]:
    if isinstance(node, banned):
        yield node
    elif _opens_block(node):
        banned = (ast.Return, ast.Break, ast.Continue)
    elif isinstance(node, ast.For | ast.While):
        banned = banned[:1]
    elif isinstance(node, ast.FunctionDef):
        banned = ()
    for child in ast.iter_child_nodes(node):
        yield from _escapes(child, banned)


def check_no_escape(function: Callable[..., Any]) -> None:
    """Refuse a jump out of a `with` block: Python would take it once, for every thread."""
    # Code typed at a plain prompt has no source, and a lambda's lines may not parse alone.
    with suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(function)
        header = "if True:\n" if lines[0][0].isspace() else "\n"
        for jump in _escapes(ast.parse(header + "".join(lines))):
            raise VerifyError(
                f"`{type(jump).__name__.lower()}` cannot leave a `with` block, whose condition is "
                "known only when the kernel runs; put the rest under `with when(...)` instead",
                Location(start_of(function).file, first + jump.lineno - 2, jump.col_offset + 1),
            )
