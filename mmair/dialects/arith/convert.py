"""Conversion between element types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmair.dialects.arith.bits import BitStream, arith
from mmair.dialects.arith.elementwise import HALF_FLOATS, Computed, ptx_type
from mmair.dialects.assembly import Assembler, Emitted, Register
from mmair.dialects.scalars import Numeric, element_of
from mmair.ir import Type, Value, modifier, operand, result
from mmair.isa.elements import Element, Kind
from mmair.isa.targets import Feature

NUMBERS = [each for each in Element if each.kind not in (Kind.PREDICATE, Kind.OPAQUE)]
_AMPERE_FLOATS = (Element.bf16, Element.tf32)


def _is_classic(element: Element) -> bool:
    """Whether every target converts it to and from all others of its kind."""
    if element.is_integer:
        return element.bits >= 8
    return element in (Element.f16, Element.f32, Element.f64)


@arith.op("convert")
class Convert(Computed, Emitted):
    """`arith.convert.f16 %x` converts each element.

    Floats round to nearest even, except that tf32 rounds ties away from zero. A float becomes an
    integer by truncation, and saturates. Integers wrap. A predicate becomes 0 or 1.
    """

    to = modifier(NUMBERS)
    source = operand(Numeric)
    value = result(Numeric)

    def infer(self) -> Sequence[Type]:
        assert isinstance(self.source.type, Numeric)
        return [self.source.type.with_element(self.to)]

    def compute(self, *numbers: Any) -> Any:
        return numbers[0]

    def simplify(self) -> Value | None:
        return self.source if self.source.type is self.value.type else None

    @property
    def is_direct(self) -> bool:
        """Whether PTX has this conversion; the others are lowered to ones that it has."""
        pair = element_of(self.source), self.to
        if Element.f32 in pair and any(each in _AMPERE_FLOATS for each in pair):
            return True
        return (pair[0] is Element.pred or _is_classic(pair[0])) and _is_classic(pair[1])

    def features(self) -> Sequence[Feature]:
        return [Feature.CVT_AMPERE] * (self.to in _AMPERE_FLOATS)

    def emit(self, out: Assembler) -> None:
        shaped, source = self.source.type, element_of(self.source)
        assert isinstance(shaped, Numeric)
        stream = BitStream.of(out, self.source)
        elements = [stream.take(shaped.slot_bits) for _ in range(shaped.length)]
        pairs = source is Element.f32 and self.to in HALF_FLOATS and shaped.length > 1
        if pairs and Feature.CVT_AMPERE in out.target:
            for packed, low, high in zip(out.registers(self.value), elements[::2], elements[1::2]):
                out.emit(f"cvt.rn.{self.to}x2.f32", packed, high, low)
        else:
            converted = [(self._convert(out, source, each), self.to.bits) for each in elements]
            BitStream(out, converted).fill(self.value)

    def _convert(self, out: Assembler, source: Element, given: Register) -> Register:
        to = self.to
        if source.is_integer and to.is_integer and source.bits == to.bits:
            return given
        made = Register(max(to.bits, 16))
        if source is Element.pred:
            out.emit(f"selp.b{made.bits}", made, to.encode(1), 0, given)
        elif source is Element.bf16:
            out.emit("mov.b32", made, [out.constant(16, 0), given])
        elif source is Element.tf32:
            unused = Element.f32.fraction_bits - source.fraction_bits
            out.emit("and.b32", made, given, -1 << unused)
        else:
            out.emit(f"cvt{_rounding(source, to)}.{ptx_type(to)}.{ptx_type(source)}", made, given)
        return made


def _rounding(source: Element, to: Element) -> str:
    if to.is_integer:
        return ".rzi" * source.is_float
    if to is Element.tf32:
        return ".rna"
    return ".rn" * (source.is_integer or to.bits < source.bits)
