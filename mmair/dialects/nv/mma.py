"""`mma.sync`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from mmair.dialects.assembly import Assembler, Emitted
from mmair.dialects.fragments import Fragment, Packing, fragment_of, fragments
from mmair.dialects.nv.asm import nv
from mmair.dialects.threads import Collective
from mmair.errors import VerifyError, listing
from mmair.ir import Operation, Pure, flag, modifier, operand, result
from mmair.isa.elements import Element
from mmair.isa.layouts import Coordinate, Role
from mmair.isa.mma import MMA_FORMS, MmaForm
from mmair.isa.targets import Feature

POPC = {"xor.popc": "xor", "and.popc": "and"}


@cache
def forms_for(a: Fragment, b: Fragment, accumulator: Element, popc: str | None) -> list[MmaForm]:
    """The warp-wide, unscaled forms that multiply these fragments' elements, in any shape."""
    for each in (a, b):
        if each.packing is Packing.LOW:
            raise VerifyError(
                f"{each} has its values in bits 0-3, as ldmatrix leaves them, but mma reads "
                "bits 2-5; pass it through tile.shift"
            )
    if (a.element is Element.b1) != bool(popc):
        raise VerifyError("b1 operands, and only they, need .xor.popc or .and.popc")
    forms = [
        form
        for form in MMA_FORMS
        if {a.element, b.element} <= set(form.inputs)
        and a.slot_bits == b.slot_bits == form.slot_bits
        and (form.accumulator, form.popc) == (accumulator, POPC.get(popc or ""))
        and not (form.is_quad_pair or form.scale)
    ]
    return [form for form in forms if not form.kind] or forms


def mismatch(a: Element, b: Element, accumulator: Element) -> VerifyError:
    """The error for element types that no tensor core multiplies."""
    forms = [form for form in MMA_FORMS if a in form.inputs]
    if not forms:
        cure = "convert f32 to tf32 first" if a is Element.f32 else "convert it first"
        return VerifyError(f"no tensor core multiplies {a}; {cure}")
    partners = listing(dict.fromkeys(each for form in forms for each in form.inputs))
    sums = listing(dict.fromkeys(form.accumulator for form in forms))
    return VerifyError(
        f"cannot multiply {a} by {b} into {accumulator}: {a} is multiplied by {partners}, "
        f"into {sums}"
    )


def check_shape(op: Operation, fragment: Fragment, shape: Coordinate) -> None:
    if fragment.shape != shape:
        raise op.error(f"its {fragment.role} must be {shape[0]}x{shape[1]}, found {fragment}")


@nv.op("mma.sync")
class MmaSync(Pure, Collective, Emitted):
    """`%d = nv.mma.sync.m16n8k16 %a, %b, %c` is `a * b + c`. The fragments give the types."""

    shape = modifier(form.shape for form in MMA_FORMS)
    satfinite = flag("satfinite")
    popc = modifier(POPC, default=None)
    a, b, c = (operand(fragments(role, warpgroup=False)) for role in Role)
    d = result(like=c)

    @property
    def form(self) -> MmaForm:
        a, b, c = map(fragment_of, self.operands)
        forms = forms_for(a, b, c.element, self.popc)
        for form in forms:
            if form.shape == self.shape:
                return form
        if not forms:
            raise self.error(mismatch(a.element, b.element, c.element).message)
        raise self.error(f"{a.element} has the shapes {listing(each.shape for each in forms)}")

    def check(self) -> None:
        form = self.form
        for role, each in zip(Role, map(fragment_of, self.operands)):
            check_shape(self, each, form.shape.of(role))
        if self.satfinite and (form.accumulator is not Element.s32 or self.popc):
            raise self.error("satfinite is for 8- and 4-bit integers only")

    def features(self) -> Sequence[Feature]:
        return [self.form.feature]

    def emit(self, out: Assembler) -> None:
        a, b = fragment_of(self.a).element, fragment_of(self.b).element
        opcode = self.form.opcode(a, b, self.satfinite)
        out.emit(opcode, *map(out.registers, (self.d, self.a, self.b, self.c)))
