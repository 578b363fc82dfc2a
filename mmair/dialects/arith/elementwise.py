"""Arithmetic, logic, comparison and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, ClassVar

from mmair.dialects.arith.bits import BITS, BitStream, arith
from mmair.dialects.assembly import Assembler, Emitted, PtxOperand
from mmair.dialects.scalars import (
    INDEX,
    PRED,
    S32,
    InRegisters,
    Numeric,
    Scalar,
    Vector,
    constant,
)
from mmair.errors import listing
from mmair.ir import Literal, Pure, Type, Value, literal, modifier, operand, result
from mmair.isa.elements import Element
from mmair.isa.targets import Feature

HALF_FLOATS = (Element.f16, Element.bf16)


def ptx_type(element: Element) -> str:
    """The type suffix for arithmetic, in which raw bits count as unsigned."""
    return f"u{element.bits}" if element.is_integer and not element.is_signed else element.name


def spread(out: Assembler, value: Value, shaped: InRegisters) -> Sequence[PtxOperand]:
    """An operand for each register of `shaped`; a scalar serves for every element."""
    if not isinstance(value.type, Scalar):
        return out.registers(value)
    operand: PtxOperand = value
    bits = value.type.slot_bits
    has_several = isinstance(shaped, Numeric) and shaped.length > 1
    copies = shaped.register_bits // bits if has_several else 1
    if copies > 1 and bits > 1 and isinstance(value, Literal):
        code = value.type.element.encode(value.value)
        operand = out.constant(copies * bits, sum(code << bits * n for n in range(copies)))
    elif copies > 1 and value.type is not PRED:
        operand = BitStream.of(out, *repeat(value, copies)).take(copies * bits)
    elif isinstance(value, Literal) and value.type.element in HALF_FLOATS:
        operand = out.registers(value)[0]
    return [operand] * shaped.register_count


class Computed(Pure):
    """An op whose integer results can be worked out at compile time."""

    def compute(self, *numbers: Any) -> Any:
        """The result for these operands, before it is wrapped to its type; None if unknown."""

    def fold(self) -> Value | None:
        for each in self.operands:
            if not isinstance(each, Literal) or isinstance(each.value, float):
                return self.simplify()
        number = self.evaluate([constant(each) for each in self.operands])
        return None if number is None else literal(self.results[0].type, number)

    def simplify(self) -> Value | None:
        """A fold that needs only some of the operands to be known."""
        return None

    def evaluate(self, numbers: Sequence[Any]) -> Any:
        """`compute`, wrapped as the result type holds it."""
        outcome = self.results[0].type
        if not isinstance(outcome, Scalar) or outcome.element.is_float:
            return None
        if (number := self.compute(*numbers)) is None:
            return None
        return bool(number) if outcome is PRED else outcome.element.wrap(number)


class Elementwise(Computed, Emitted):
    """One instruction for each register. A scalar operand stands for every element."""

    integer: ClassVar[str | None] = None
    floating: ClassVar[str | None] = None
    """The opcode for each kind of element, or None if the op does not take it."""
    on_halves: ClassVar[tuple[Element, ...]] = ()
    """The 16-bit floats that it has instructions for. The others go through f32."""
    function: ClassVar[Callable[..., Any] | None] = None

    def alike(self) -> Sequence[Value]:
        """The leading operands, which must agree in type."""
        return self.operands

    @property
    def shaped(self) -> Numeric:
        """The operands' type, scalars aside."""
        for each in self.alike():
            if not isinstance(found := each.type, Scalar):
                break
        assert isinstance(found, Numeric)
        return found

    def literal_type(self, index: int) -> Type | None:
        for each in self.alike():
            if isinstance(each.type, Numeric) and not isinstance(each, Literal):
                return Scalar(each.type.element)
        return None

    def infer(self) -> Sequence[Type]:
        return [self.shaped]

    def compute(self, *numbers: Any) -> Any:
        function = type(self).function
        return function and function(*numbers)

    def takes(self, shaped: Numeric) -> bool:
        element = shaped.element
        if element.is_integer:
            return bool(self.integer) and element.bits >= (16 if shaped.length == 1 else 32)
        return bool(self.floating) and element in (*HALF_FLOATS, Element.f32, Element.f64)

    def check(self) -> None:
        shaped = self.shaped
        for each in self.alike():
            if each.type is not shaped and each.type is not Scalar(shaped.element):
                found = listing((each.type for each in self.alike()), "and")
                raise self.error(f"operands must have one type, found {found}; convert one")
        if not self.takes(shaped):
            legal = [element for element in Element if self._takes_element(element)]
            raise self.error(f"cannot take {shaped}; convert its elements to {listing(legal)}")

    def _takes_element(self, element: Element) -> bool:
        wide = element.bits >= (16 if self.shaped.length == 1 or element.is_float else 32)
        return wide and element is not Element.mbarrier and self.takes(Scalar(element))

    def features(self) -> Sequence[Feature]:
        return [Feature.CVT_AMPERE] if self.shaped.element is Element.bf16 else []

    def opcode(self, shaped: Numeric) -> str:
        element = shaped.element
        pairs = "x2" if element.bits == 16 and shaped.length > 1 else ""
        return f"{self.floating if element.is_float else self.integer}.{ptx_type(element)}{pairs}"

    def emit(self, out: Assembler) -> None:
        shaped = self.shaped
        opcode = self.opcode(shaped)
        if type(shaped) is Scalar and shaped.element not in HALF_FLOATS:
            out.emit(opcode, *self.results, *self.operands)
            return
        alike = self.alike()
        columns = [spread(out, each, shaped) for each in alike]
        for row in zip(out.registers(self.results[0]), *columns):
            out.emit(opcode, *row, *self.operands[len(alike) :])


class Unary(Elementwise):
    source = operand(Numeric)
    value = result(Numeric)


class Binary(Elementwise):
    lhs, rhs = operand(Numeric), operand(Numeric)
    value = result(Numeric)

    identity: ClassVar[int | None] = None
    """The integer on the right that changes nothing."""
    absorbing: ClassVar[int | None] = None
    """The integer on the right that is also the result."""
    commutes: ClassVar[bool] = False

    def simplify(self) -> Value | None:
        lhs, rhs = self.operands
        if self.commutes and isinstance(lhs, Literal):
            lhs, rhs = rhs, lhs
        if isinstance(rhs, Literal) and not isinstance(rhs.value, float):
            if rhs.value == (True if rhs.type is PRED and self.identity else self.identity):
                return lhs
            if rhs.value == self.absorbing and rhs.type is lhs.type:
                return rhs
        return None


@arith.op("add")
class Add(Binary):
    """The sum. Integers wrap; floats round to nearest even and are never fused."""

    integer, floating, on_halves = "add", "add.rn", (Element.f16,)
    function, identity, commutes = operator.add, 0, True


@arith.op("add.sat")
class SaturatingAdd(Binary):
    """The sum of s32 values, clamped to their range."""

    integer, identity, commutes = "add.sat", 0, True

    def takes(self, shaped: Numeric) -> bool:
        return shaped.element is Element.s32


@arith.op("sub")
class Sub(Binary):
    """The difference."""

    integer, floating, on_halves = "sub", "sub.rn", (Element.f16,)
    function, identity = operator.sub, 0


@arith.op("mul")
class Mul(Binary):
    """The product; for integers, its low half."""

    integer, floating, on_halves = "mul.lo", "mul.rn", (Element.f16,)
    function, identity, absorbing, commutes = operator.mul, 1, 0, True


@arith.op("mul.hi")
class MulHigh(Binary):
    """The high half of the product of two integers."""

    integer = "mul.hi"

    def compute(self, *numbers: Any) -> Any:
        return numbers[0] * numbers[1] >> self.shaped.element.bits


def _quotient(dividend: int, divisor: int) -> int | None:
    sign = -1 if (dividend < 0) != (divisor < 0) else 1
    return sign * (abs(dividend) // abs(divisor)) if divisor else None


def _remainder(dividend: int, divisor: int) -> int | None:
    quotient = _quotient(dividend, divisor)
    return None if quotient is None else dividend - divisor * quotient


@arith.op("div")
class Div(Binary):
    """The quotient. Integers round toward zero."""

    integer, floating, function, identity = "div", "div.rn", _quotient, 1


@arith.op("rem")
class Rem(Binary):
    """The remainder of `arith.div` on integers. It has the sign of the dividend."""

    integer, function = "rem", _remainder


@arith.op("min")
class Min(Binary):
    """The smaller operand. A number wins over NaN."""

    integer, floating, function = "min", "min", min


@arith.op("max")
class Max(Binary):
    """The larger operand. A number wins over NaN."""

    integer, floating, function = "max", "max", max


@arith.op("fma")
class Fma(Elementwise):
    """`lhs * rhs + addend`, rounded once."""

    lhs, rhs, addend = operand(Numeric), operand(Numeric), operand(Numeric)
    value = result(Numeric)
    integer, floating, on_halves = "mad.lo", "fma.rn", HALF_FLOATS

    def compute(self, *numbers: Any) -> Any:
        return numbers[0] * numbers[1] + numbers[2]


class Signed(Unary):
    def takes(self, shaped: Numeric) -> bool:
        return super().takes(shaped) and (shaped.element.is_float or shaped.element.is_signed)


@arith.op("neg")
class Neg(Signed):
    """The negative."""

    integer, floating, function = "neg", "neg", operator.neg


@arith.op("abs")
class Abs(Signed):
    """The magnitude."""

    integer, floating, function = "abs", "abs", abs


@arith.op("sqrt")
class Sqrt(Unary):
    """The square root, correctly rounded."""

    floating = "sqrt.rn"


class Approximate(Unary):
    def takes(self, shaped: Numeric) -> bool:
        return shaped.element in (*HALF_FLOATS, Element.f32)


@arith.op("exp2")
class Exp2(Approximate):
    """Two to this power, from the special function unit: within 2 ulp, subnormals flushed."""

    floating = "ex2.approx.ftz"


@arith.op("log2")
class Log2(Approximate):
    """The binary logarithm, from the special function unit."""

    floating = "lg2.approx"


@arith.op("rcp")
class Reciprocal(Approximate):
    """The reciprocal, from the special function unit: within 1 ulp, subnormals flushed."""

    floating = "rcp.approx.ftz"


@arith.op("rsqrt")
class ReciprocalSqrt(Approximate):
    """The reciprocal of the square root, from the special function unit."""

    floating = "rsqrt.approx"


class Bitwise(Elementwise):
    """Sees only bits, so it takes predicates and packed integers too."""

    def takes(self, shaped: Numeric) -> bool:
        return shaped.element.is_integer or shaped.element is Element.pred

    def opcode(self, shaped: Numeric) -> str:
        bits = shaped.register_bits
        return f"{self.integer}.{f'b{bits}' if bits > 1 else 'pred'}"


@arith.op("and")
class And(Bitwise, Binary):
    """Bitwise or logical and."""

    integer, function, identity, absorbing, commutes = "and", operator.and_, -1, 0, True


@arith.op("or")
class Or(Bitwise, Binary):
    """Bitwise or logical or."""

    integer, function, identity, commutes = "or", operator.or_, 0, True


@arith.op("xor")
class Xor(Bitwise, Binary):
    """Bitwise or logical exclusive or."""

    integer, function, identity, commutes = "xor", operator.xor, 0, True


@arith.op("not")
class Not(Bitwise, Unary):
    """Bitwise or logical not."""

    integer = "not"

    def compute(self, *numbers: Any) -> Any:
        return not numbers[0] if self.source.type is PRED else ~numbers[0]


@arith.op("popc")
class PopulationCount(Unary):
    """How many bits of a 32-bit integer are set."""

    def takes(self, shaped: Numeric) -> bool:
        return Scalar(shaped.element) in INDEX

    def opcode(self, shaped: Numeric) -> str:
        return "popc.b32"


class Shift(Binary):
    """The count is a 32-bit scalar; counts beyond the width shift everything out."""

    rhs = operand(INDEX)
    identity = 0

    def alike(self) -> Sequence[Value]:
        return self.operands[:1]

    def literal_type(self, index: int) -> Type | None:
        return S32

    def compute(self, *numbers: Any) -> Any:
        function = type(self).function
        return function and function(numbers[0], min(Element.u32.wrap(numbers[1]), 64))


@arith.op("shl")
class ShiftLeft(Shift):
    """Shifts left. A count beyond the width gives zero."""

    integer, function = "shl", operator.lshift

    def opcode(self, shaped: Numeric) -> str:
        return f"shl.b{shaped.element.bits}"


@arith.op("shr")
class ShiftRight(Shift):
    """Shifts right, bringing in the sign of a signed type and zeros otherwise."""

    integer, function = "shr", operator.rshift


@arith.op("cmp")
class Compare(Binary):
    """Compares. With NaN only `ne` holds. `below` is `lt` on integers read as unsigned."""

    relation = modifier(["eq", "ne", "lt", "le", "gt", "ge", "below"])
    integer, floating = "setp", "setp"

    def infer(self) -> Sequence[Type]:
        if isinstance(self.shaped, Vector):
            raise self.error(f"takes scalars and accumulators; arith.unpack the {self.shaped}")
        return [self.shaped.with_element(Element.pred)]

    def takes(self, shaped: Numeric) -> bool:
        if shaped.element.is_float and self.relation == "below":
            return False
        return super().takes(shaped) and (shaped.length == 1 or shaped.element.bits >= 32)

    def compute(self, *numbers: Any) -> Any:
        if self.relation == "below":
            modulus = 1 << self.shaped.element.bits
            return numbers[0] % modulus < numbers[1] % modulus
        return getattr(operator, self.relation)(*numbers)

    def opcode(self, shaped: Numeric) -> str:
        if self.relation == "below":
            return f"setp.lt.u{shaped.element.bits}"
        unordered = "u" if self.relation == "ne" and shaped.element.is_float else ""
        return f"setp.{self.relation}{unordered}.{ptx_type(shaped.element)}"


@arith.op("select")
class Select(Computed, Emitted):
    """`yes` where the condition holds, else `no`. The condition is one predicate or one each."""

    condition = operand(Numeric)
    yes, no = operand(BITS), operand(BITS)
    value = result(BITS)

    def literal_type(self, index: int) -> Type | None:
        for each in self.operands[1:] if index else []:
            if isinstance(each.type, Numeric) and not isinstance(each, Literal):
                return Scalar(each.type.element)
        return None

    def infer(self) -> Sequence[Type]:
        chosen = self.no.type if isinstance(self.yes.type, Scalar) else self.yes.type
        assert isinstance(self.condition.type, Numeric)
        if isinstance(chosen, Scalar):
            return [self.condition.type.with_element(chosen.element)]
        return [chosen]

    def check(self) -> None:
        chosen = self.value.type
        sides = [chosen, Scalar(chosen.element)] if isinstance(chosen, Numeric) else [chosen]
        if self.yes.type not in sides or self.no.type not in sides:
            raise self.error(f"cannot choose between {self.yes.type} and {self.no.type}")
        if self.condition.type is not PRED and not (
            isinstance(chosen, Numeric)
            and chosen.length == chosen.register_count
            and self.condition.type is chosen.with_element(Element.pred)
        ):
            raise self.error(f"cannot choose a {chosen} by {self.condition.type}; give it a pred")

    def compute(self, *numbers: Any) -> Any:
        return numbers[1 if numbers[0] else 2]

    def simplify(self) -> Value | None:
        if isinstance(self.condition, Literal):
            chosen = self.yes if self.condition.value else self.no
            return chosen if chosen.type is self.value.type else None
        return None

    def emit(self, out: Assembler) -> None:
        shaped = self.value.type
        assert isinstance(shaped, InRegisters)
        columns = [spread(out, each, shaped) for each in (self.yes, self.no, self.condition)]
        for row in zip(out.registers(self.value), *columns):
            out.emit(f"selp.b{shaped.register_bits}", *row)
