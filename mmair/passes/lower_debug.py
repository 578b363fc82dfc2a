"""Printing and assertions, in terms of what the device's printf takes."""

from __future__ import annotations

from mmair.builder import Expr, Fragment, Scalar, Vector, arith, gpu, when
from mmair.dialects.gpu.debug import MAX_PRINTED, PRINTF_FORMATS, Assert, Print
from mmair.isa.elements import Element
from mmair.isa.targets import WARP, Target
from mmair.passes.lanes import thread_origin
from mmair.passes.lower_fragments import own_elements
from mmair.passes.patterns import LOWERINGS, Replacement


@LOWERINGS.on(Assert)
def _assert(op: Assert, target: Target) -> Replacement:
    with when(~Expr(op.condition)):
        gpu.fail(op.message)
    return ()


def _print_matrix(matrix: Expr) -> None:
    """One lane of each warp gathers and prints the rows that the warp holds."""
    matrix = matrix.to(Element.s32) if matrix.element is Element.pred else matrix
    layout, elements = matrix.type.layout, own_elements(matrix)
    holders = {
        (top + row, left + column): (lane, (row, column))
        for lane, (top, left) in enumerate(map(layout.origin, range(WARP)))
        for row, column in layout.slots
    }
    first_row, width = thread_origin(layout.atom)[0], MAX_PRINTED // 2
    for row in sorted({row for row, _ in holders}):
        for left in range(0, layout.shape[1], width):
            places = [holders[row, column] for column in range(left, layout.shape[1])[:width]]
            line = [gpu.shuffle.idx(elements[slot], lane) for lane, slot in places]
            with when(gpu.lane_id() == 0):
                gpu.print(f"[{{}}, {left}]:" + " {}" * len(line), first_row + row, *line)


@LOWERINGS.on(Print)
def _print(op: Print, target: Target) -> Replacement:
    values = [Expr(each) for each in op.values]
    if all(isinstance(each.type, Scalar) and each.element in PRINTF_FORMATS for each in values):
        return None
    text, *rest = op.format.split("{}")
    scalars, matrices = [], []
    for value, following in zip(values, rest):
        if isinstance(value.type, Fragment):
            matrices.append(value)
            text += str(value.type) + following
        elif isinstance(value.type, Vector):
            scalars += arith.unpack(value)
            text += f"<{', '.join(['{}'] * value.type.length)}>{following}"
        else:
            scalars.append(value)
            text += "{}" + following
    if len(scalars) > MAX_PRINTED:
        raise op.error(f"can print {MAX_PRINTED} numbers at once, not {len(scalars)}")
    with when(gpu.lane_id() == 0 if matrices else True):
        gpu.print(text, *map(_printable, scalars))
    for matrix in matrices:
        _print_matrix(matrix)
    return ()


def _printable(value: Expr) -> Expr:
    if value.element in PRINTF_FORMATS:
        return value
    return value.to(Element.f64 if value.element.is_float else Element.s32)
