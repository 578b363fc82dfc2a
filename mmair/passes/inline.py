"""Calls become copies of the funcs that they name."""

from __future__ import annotations

from mmair.dialects.builtin import Call, Func, Module
from mmair.ir import Operation, clone, replace, splice, verify

MAX_INLINED_OPS = 1_000_000


def inline(module: Operation) -> bool:
    assert isinstance(module, Module)
    symbols = module.symbols()
    pending: list[tuple[Call, tuple[Func, ...]]] = [
        (op, ()) for op in module.walk() if isinstance(op, Call)
    ]
    changed, size = bool(pending), 0
    while pending:
        call, callers = pending.pop()
        func = symbols[call.callee]
        assert isinstance(func, Func)
        if func in callers or func is call.enclosing(Func):
            raise call.error(f"@{func.symbol} calls itself, so it cannot be inlined")
        if len(func.body.blocks) > 1:
            raise call.error(f"@{func.symbol} has several blocks; write it with for and if")
        body = clone(func).body.entry
        copied = [each for op in body for each in op.walk()]
        if (size := size + len(copied)) > MAX_INLINED_OPS:
            raise call.error(f"inlining makes more than {MAX_INLINED_OPS} ops")
        pending += [(op, (*callers, func)) for op in copied if isinstance(op, Call)]
        end = copied[-1]
        splice(body, call.operands, before=call)
        replace(call, end.operands)
        end.erase()
    if changed:
        # Rules about threads, windows and fences can be checked only now.
        verify(module)
    return changed
