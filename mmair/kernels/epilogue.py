"""From a tile's sums to the elements of D. Every GEMM kernel ends with this."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mmair.builder import Element, Expr, Scalar, arith, tile
from mmair.kernels.activations import ACTIVATIONS, round_to_integer
from mmair.kernels.problem import Epilogue
from mmair.kernels.work import member


def working_type(epilogue: Epilogue, sums: Element) -> Element:
    """f32, unless that would lose digits which the sums have and the result keeps."""
    result = epilogue.result.element
    is_exact = sums.is_integer and (result.is_integer or result is Element.f64)
    return Element.f64 if is_exact or sums is Element.f64 else Element.f32


def epilogue_parameters(
    epilogue: Epilogue, sums: Element, shape: tuple[str, ...]
) -> dict[str, Any]:
    """The parameters that follow D."""
    parameters: dict[str, Any] = {
        name: storage.view(shape) for name, storage in epilogue.addends.items()
    }
    factor = Scalar(working_type(epilogue, sums))
    if epilogue.scaled:
        parameters["alpha"] = factor
    if epilogue.c:
        parameters["beta"] = factor
    return parameters


def pieces(sums: Expr, rows: int, columns: int) -> Iterator[tuple[int, int, Expr]]:
    """A fragment a piece at a time, which bounds the registers that finishing it takes."""
    piece = sums.type.with_shape(rows, columns)
    for top in range(0, sums.type.shape[0], rows):
        for left in range(0, sums.type.shape[1], columns):
            yield top, left, tile.slice(sums, top, left, returns=piece)


def finish(
    epilogue: Epilogue,
    given: Mapping[str, Expr],
    sums: Expr,
    layer: Expr | None,
    top: Expr,
    left: Expr,
) -> Expr:
    """The part of D whose corner is at (top, left), from its sums."""

    def addend(name: str, element: Element) -> Expr:
        view = member(given[name], layer)[top, left]
        whole, repeats = sums.type.with_element(view.element), epilogue.addends[name].repeats
        if repeats is None or view.element.bits < 16:
            return tile.load(view, returns=whole).to(element)
        sides = [1 if axis == repeats else side for axis, side in enumerate(whole.shape)]
        vector = tile.load(view, returns=whole.with_shape(*sides)).to(element)
        return tile.broadcast(vector, returns=whole.with_element(element))

    def place() -> list[Expr]:
        indices = sums.type.with_element(Element.s32)
        pair = [tile.index.row(returns=indices) + top, tile.index.col(returns=indices) + left]
        return pair[::-1] if epilogue.transposed else pair

    value, working = sums, working_type(epilogue, sums.element)
    if epilogue.a_counts:
        only_in_a = addend("a_counts", value.element) - value
        only_in_b = addend("b_counts", value.element) - value
        value = only_in_a + only_in_b
    if epilogue.scaled:
        value = value.to(working) * given["alpha"]
    if epilogue.c:
        value = arith.fma(addend("c", working), given["beta"], value.to(working))
    if epilogue.bias:
        value = value.to(working) + addend("bias", working)
    if epilogue.activation:
        value = ACTIVATIONS[epilogue.activation](value.to(working))
    if epilogue.custom:
        value = epilogue.custom(value.to(working), place)
    return _narrow(value, epilogue.result.element)


def _narrow(value: Expr, result: Element) -> Expr:
    """To the nearest value of the result's type. Integers saturate, as narrow floats do."""
    given = value.element
    if result.is_integer and given.is_float:
        return round_to_integer(value).to(result)
    if result.is_integer and result.smallest > given.smallest:
        value = arith.max(value, int(result.smallest))
    if result.is_integer and result.largest < given.largest:
        value = arith.min(value, int(result.largest))
    return value.to(result)


def result_matrix(given: Mapping[str, Expr], layer: Expr | None) -> Expr:
    return given["D"] if layer is None else given["D"][layer]


def store_directly(
    epilogue: Epilogue,
    given: Mapping[str, Expr],
    sums: Expr,
    layer: Expr | None,
    top: Expr,
    left: Expr,
) -> None:
    """Finish a fragment and store it from the registers, whatever D's strides are."""
    corner = result_matrix(given, layer)[top, left]
    for down, across, piece in pieces(sums, max(sums.type.atom.shape[0], 16), 8):
        value = finish(epilogue, given, piece, layer, top + down, left + across)
        tile.store(corner[down, across], value)
