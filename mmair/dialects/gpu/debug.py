"""Printing and assertions, on the GPU and on the simulator alike."""

from __future__ import annotations

from collections.abc import Sequence

from mmair.dialects.assembly import Assembler, Emitted, Register
from mmair.dialects.builtin import Function
from mmair.dialects.gpu.kernel import gpu
from mmair.dialects.scalars import PRED, Numeric, element_of
from mmair.ir import Operation, attribute, operand, operands
from mmair.isa.elements import Element

MAX_PRINTED = 32
"""The most values that one call of the device's printf takes."""
PRINTF_FORMATS = {
    Element.s32: "%d",
    Element.u32: "%u",
    Element.b32: "0x%08x",
    Element.s64: "%lld",
    Element.u64: "%llu",
    Element.b64: "0x%016llx",
    Element.f64: "%g",
}


def _call(out: Assembler, name: str, arguments: Sequence[Register], returns: bool) -> None:
    parameters = [f".param .b{each.bits} {name}_{n}" for n, each in enumerate(arguments)]
    status = [f".param .b32 {name}_status"] * returns
    returned = f"({status[0]}) " if returns else ""
    out.declare(f".extern .func {returned}{name}({', '.join(parameters)});")
    lines = [f"{each};" for each in parameters + status]
    lines += [f"st.param.b{each.bits} [{name}_{n}], ${n};" for n, each in enumerate(arguments)]
    names = ", ".join(f"{name}_{n}" for n in range(len(arguments)))
    lines.append(f"call {f'({name}_status), ' * returns}{name}, ({names});")
    out.text("\n".join(["{", *lines, "}"]), [], arguments)


@gpu.op("print")
class Print(Emitted):
    """`gpu.print "k = {}", %k` prints a line from every thread that runs it.

    A fragment prints as a matrix, and needs its whole warp.
    """

    format = attribute(str, leading=True)
    values = operands(Numeric)

    def check(self) -> None:
        if (places := self.format.count("{}")) != len(self.values) or places > MAX_PRINTED:
            raise self.error(
                f"needs a value for each {{}}, up to {MAX_PRINTED}: found {len(self.values)} "
                f"for {places}"
            )

    def emit(self, out: Assembler) -> None:
        first, *rest = self.format.replace("%", "%%").split("{}")
        formats = [PRINTF_FORMATS[element_of(each)] for each in self.values]
        text = out.string("".join([first, *map(str.__add__, formats, rest), "\n"]))
        stores, end = [], 0
        for number, each in enumerate(self.values, 1):
            size = element_of(each).bits // 8
            end += -end % size + size
            stores.append(f"st.local.b{size * 8} [printed+{end - size}], ${number};")
        buffer = Register(64)
        lines = [
            f".local .align 8 .b8 printed[{end or 8}];",
            *stores,
            "cvta.local.u64 $0, printed;",
        ]
        out.text(
            "\n".join(["{", *lines, "}"]), [buffer], [out.registers(v)[0] for v in self.values]
        )
        _call(out, "vprintf", [text, buffer], returns=True)


@gpu.op("assert")
class Assert(Operation):
    """`gpu.assert "K must be even", %ok` stops the kernel if any thread finds `%ok` false."""

    message = attribute(str, leading=True)
    condition = operand(PRED)


@gpu.op("fail")
class Fail(Emitted):
    """`gpu.fail "why"` stops the kernel with a message."""

    message = attribute(str, leading=True)

    def emit(self, out: Assembler) -> None:
        function, place = self.enclosing(Function), self.location
        arguments = [
            out.string(self.message),
            out.string(place.file if place else ""),
            out.constant(32, place.line if place else 0),
            out.string(function.symbol if function else ""),
            out.constant(64, 1),  # The size of a character.
        ]
        _call(out, "__assertfail", arguments, returns=False)


@gpu.op("trap")
class Trap(Emitted):
    """Stops the kernel. Unlike `gpu.fail` it makes no call, so it leaves wgmma at full speed."""

    def emit(self, out: Assembler) -> None:
        out.emit("trap")
