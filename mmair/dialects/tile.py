"""Portable operations on whole tiles. Each picks the best instructions that the target has."""

from __future__ import annotations

from collections.abc import Sequence

from mmair.dialects.arith.bits import BitStream, unit_bits
from mmair.dialects.assembly import Assembler, Emitted
from mmair.dialects.fragments import (
    WARPGROUP_ACCUMULATOR,
    Fragment,
    InFlight,
    Packing,
    Renaming,
    fragment_of,
    fragments,
    part_origins,
    registers_of_part,
)
from mmair.dialects.gpu.kernel import KernelOp
from mmair.dialects.nv.copies import GroupWait
from mmair.dialects.nv.mma import POPC, WarpProduct, check_shape, forms_for
from mmair.dialects.nv.wgmma import Committer, Issuer, check_operand_view, wgmma_form
from mmair.dialects.scalars import PRED, S32, Numeric, Scalar, element_of
from mmair.dialects.scales import Scales
from mmair.dialects.threads import Collective, WarpgroupCollective
from mmair.dialects.views import Global, Place, Shared, View, check_window, k_major_order
from mmair.errors import listing
from mmair.integers import lowest_bit
from mmair.ir import (
    Dialect,
    Operation,
    Pure,
    Removable,
    Type,
    Value,
    attribute,
    flag,
    immediate,
    modifier,
    operand,
    operands,
    option,
    result,
)
from mmair.isa.elements import Element
from mmair.isa.layouts import Coordinate, Role
from mmair.isa.mma import INT4, INT8, MX_SCALING, MmaShape

tile = Dialect("tile")


@tile.op("zero")
class Zero(Pure, Emitted):
    """A fragment or vector of zeros."""

    value = result(Numeric)

    def emit(self, out: Assembler) -> None:
        shaped = self.value.type
        assert isinstance(shaped, Numeric)
        # A register each, so that a loop can take them over as its accumulators.
        bits, count = shaped.register_bits, shaped.register_count
        out.rename(self.value, [out.constant(bits, 0) for _ in range(count)])


@tile.op("fill")
class Fill(Pure, Emitted):
    """A fragment or vector with one scalar everywhere."""

    element = operand(Scalar)
    value = result(Numeric)

    def literal_type(self, index: int) -> Type | None:
        shaped = self.results[0].type if self.results else None
        return Scalar(shaped.element) if isinstance(shaped, Numeric) else None

    def check(self) -> None:
        packing = getattr(self.value.type, "packing", None)
        if packing or self.element.type is not self.literal_type(0):
            raise self.error(f"cannot fill {self.value.type} with {self.element.type}")

    def emit(self, out: Assembler) -> None:
        shaped = self.value.type
        assert isinstance(shaped, Numeric)
        copies = [self.element] * (shaped.length // shaped.register_count)
        register = BitStream.of(out, *copies).take(unit_bits(shaped))
        out.rename(self.value, [register] * shaped.register_count)


@tile.op("empty")
class Empty(Removable, Emitted):
    """A fragment with arbitrary contents, for an MMA that does not `accumulate`."""

    value = result(Fragment)

    def emit(self, out: Assembler) -> None:
        out.text("", [out.registers(self.value)], [])


@tile.op("index")
class Index(Pure):
    """An s32 accumulator fragment in which each element is its own `row` or `col`."""

    axis = modifier(["row", "col"])
    value = result(fragments(Role.ACC))

    def check(self) -> None:
        if element_of(self.value) is not Element.s32:
            raise self.error(f"gives s32 elements, not {self.value.type}")


def _is_part(part: Type, whole: Type) -> bool:
    resized = fragment_of(whole).with_shape(*fragment_of(part).shape)
    return part is (InFlight(resized) if isinstance(whole, InFlight) else resized)


@tile.op("slice")
class Slice(Renaming, Emitted):
    """The part of a fragment that starts at (`top`, `left`). It costs nothing."""

    whole = operand(Fragment, InFlight)
    top, left = immediate(S32), immediate(S32)
    part = result(Fragment, InFlight)

    def numbers(self) -> list[int] | None:
        whole, part = fragment_of(self.whole), fragment_of(self.part)
        return registers_of_part(whole, part, self.top, self.left)

    def check(self) -> None:
        if not _is_part(self.part.type, self.whole.type) or self.numbers() is None:
            rows, columns = fragment_of(self.whole).atom.shape
            raise self.error(
                f"{self.whole.type} has no {self.part.type} at ({self.top}, {self.left}): a part "
                f"differs only in shape, and is made of whole {rows}x{columns} blocks and registers"
            )

    def fold(self) -> Value | None:
        whole, corner = self.whole, (self.top, self.left)
        if whole.type is self.part.type:
            return whole
        if isinstance(join := whole.owner, Join) and join.operands[0].type is self.part.type:
            return dict(zip(join.origins(), join.operands)).get(corner)
        return None

    def emit(self, out: Assembler) -> None:
        registers = out.registers(self.whole)
        out.rename(self.part, [registers[number] for number in self.numbers() or ()])


@tile.op("join")
class Join(Renaming, Emitted):
    """The fragment made of equal parts, given row by row. It costs nothing."""

    pieces = operands(Fragment, InFlight)
    whole = result(Fragment, InFlight)

    def origins(self) -> list[Coordinate]:
        return part_origins(fragment_of(self.whole).shape, fragment_of(self.operands[0]).shape)

    def _numbers(self) -> list[list[int] | None]:
        whole, part = fragment_of(self.whole), fragment_of(self.operands[0])
        return [registers_of_part(whole, part, *origin) for origin in self.origins()]

    def check(self) -> None:
        types = {each.type for each in self.pieces}
        fits = len(types) == 1 and _is_part(self.pieces[0].type, self.whole.type)
        if not fits or len(self.origins()) != len(self.pieces) or None in self._numbers():
            found = listing(sorted(map(str, types)), "and")
            raise self.error(f"cannot make {self.whole.type} from {len(self.pieces)} of {found}")

    def fold(self) -> Value | None:
        return self.operands[0] if len(self.operands) == 1 else None

    def emit(self, out: Assembler) -> None:
        placed = {
            number: register
            for piece, numbers in zip(self.pieces, self._numbers())
            for number, register in zip(numbers or (), out.registers(piece))
        }
        out.rename(self.whole, [placed[number] for number in sorted(placed)])


@tile.op("as")
class AsRole(Pure, Collective):
    """`tile.as.a %acc` is the same matrix in another role: free for 16-bit elements, else shuffled.

    An accumulator and an A operand turn into each other.
    """

    role = modifier([Role.A, Role.ACC])
    source = operand(fragments(Role.ACC), fragments(Role.A))
    value = result(Fragment)

    def infer(self) -> Sequence[Type]:
        source = fragment_of(self.source)
        if source.element.bits < 8:
            raise self.error(f"takes elements of whole bytes, found {source}")
        return [Fragment(source.element, self.role, source.shape, source.warpgroup)]


@tile.op("shift")
class Shift(Pure):
    """Moves e2m1 elements from where `ldmatrix` leaves them to where `mma.sync` reads them."""

    source = operand(Fragment)
    value = result(Fragment)

    def infer(self) -> Sequence[Type]:
        if fragment_of(self.source).packing is not Packing.LOW:
            raise self.error(f"takes a 'low' fragment of e2m1, found {self.source.type}")
        return [fragment_of(self.source).with_packing(Packing.SHIFTED)]


def _check_wide(op: Operation, fragment: Fragment) -> None:
    if fragment.element.bits < 32 or fragment.element is Element.tf32:
        raise op.error(f"takes 32- and 64-bit numbers, found {fragment}; convert it first")


@tile.op("reduce")
class Reduce(Pure, Collective):
    """`tile.reduce.max.row %x` reduces each row to give a column; `col` gives a row."""

    kind = modifier(["add", "min", "max"])
    along = modifier(["row", "col"])
    source = operand(fragments(Role.ACC))
    value = result(Fragment)

    def infer(self) -> Sequence[Type]:
        source = fragment_of(self.source)
        _check_wide(self, source)
        if source.warpgroup and self.along == "col":
            raise self.error("a warpgroup's columns span four warps; go through shared memory")
        rows, columns = source.shape
        return [source.with_shape(*((rows, 1) if self.along == "row" else (1, columns)))]


@tile.op("broadcast")
class Broadcast(Pure):
    """A one-row or one-column accumulator, repeated to fill the result. It costs nothing."""

    source = operand(fragments(Role.ACC))
    value = result(fragments(Role.ACC))

    def check(self) -> None:
        source, value = fragment_of(self.source), fragment_of(self.value)
        _check_wide(self, source)
        if source.with_shape(*value.shape) is not value or any(
            given not in (1, wanted) for given, wanted in zip(source.shape, value.shape)
        ):
            raise self.error(f"cannot repeat {source} to fill {value}")


class Transfer(Collective):
    """Moves a fragment to or from the window at a view's origin.

    `plain` keeps to ordinary loads and stores. What is added to the origin at run time must keep
    the alignment of the view's lines.
    """

    plain = flag("plain")
    view = operand(Shared, Global)

    def fragment(self) -> Fragment:
        raise NotImplementedError

    def group(self, threads: int) -> int:
        return self.fragment().atom.threads

    def check(self) -> None:
        fragment, view = self.fragment(), self.view.type
        assert isinstance(view, View)
        if fragment.element is not view.element:
            raise self.error(f"{view} holds {view.element}, but {fragment} does not; convert it")
        check_window(self.view, fragment.shape)
        run = k_major_order(fragment.role)
        if view.padded and not (isinstance(view, Shared) and self.results and not self.plain):
            raise self.error(f"only a load from shared memory, by ldmatrix, can read {view}")
        if view.padded != (fragment.slot_bits > fragment.element.bits):
            raise self.error(
                f"{fragment} and {view} must both give each element a byte, or neither"
            )
        is_packed = view.element.bits < 8 and not view.padded
        if is_packed and (view.order is not run or fragment.role is Role.ACC):
            raise self.error(
                f"packed elements are moved only as operands with K contiguous: {view}"
            )


@tile.op("load")
class TileLoad(Transfer, Removable):
    """Loads the fragment at a view's origin. Outside a global array it reads zeros.

    `plain` keeps to ordinary loads, in place of `ldmatrix`.
    """

    value = result(Fragment)

    def fragment(self) -> Fragment:
        return fragment_of(self.value)


@tile.op("store")
class TileStore(Transfer):
    """Stores a fragment at a view's origin. What falls outside a global array is dropped.

    `plain` keeps to ordinary stores, in place of `stmatrix`.
    """

    value = operand(Fragment)

    def fragment(self) -> Fragment:
        return fragment_of(self.value)


@tile.op("load.scales")
class LoadScales(Collective, Removable):
    """Loads the block scales at a view's origin. Outside a global array it reads zero bytes."""

    view = operand(Shared, Global)
    value = result(Scales)

    def check(self) -> None:
        scales = self.value.type
        assert isinstance(scales, Scales)
        if scales.element is not element_of(self.view):
            raise self.error(f"{self.view.type} does not hold the elements of {scales}")
        check_window(self.view, scales.shape)


@tile.op("copy")
class Copy(Operation):
    """Copies a whole shared matrix from or to the window at a global view's origin.

    Outside the global array it reads zeros and writes nothing. The block's threads share the work,
    or each aligned group of `threads` does. With `async`, a copy into shared memory is done only
    after `tile.copy.commit` and `tile.copy.wait`. Other threads see it after a barrier.
    The origin must keep the alignment that both views have.
    """

    asynchronous = flag("async")
    destination, source = operand(Shared, Global), operand(Shared, Global)
    threads = attribute(int, default=0)

    @property
    def ends(self) -> tuple[Value, Value]:
        """The shared view and the global one."""
        inward = isinstance(self.destination.type, Shared)
        return (self.destination, self.source) if inward else (self.source, self.destination)

    def check(self) -> None:
        buffer, array = self.ends
        shared, outer = buffer.type, array.type
        if not (isinstance(shared, Shared) and isinstance(outer, Global)):
            raise self.error(f"copies between shared and global memory, found {shared} and {outer}")
        if (shared.element, shared.padded) != (outer.element, outer.padded):
            raise self.error(f"cannot copy between the elements of {shared} and of {outer}")
        if shared.stack_rank or Place.of(buffer).moves:
            raise self.error(f"copies one whole matrix of {shared}, with its origin unmoved")
        if shared.element.bits < 8 and shared.order is not outer.order:
            raise self.error(f"cannot transpose packed elements: {shared} and {outer}")
        if self.asynchronous and buffer is self.source:
            raise self.error("only a copy into shared memory can be async")
        check_window(array, shared.shape, self.access_bytes)
        kernel = self.enclosing(KernelOp)
        if self.threads < 0 or (self.threads and kernel and kernel.threads % self.threads):
            raise self.error(f"threads = {self.threads} must divide the block's threads")

    @property
    def access_bytes(self) -> int:
        """The widest access that both ends allow."""
        shared, outer = (each.type for each in self.ends)
        assert isinstance(shared, Shared) and isinstance(outer, Global)
        if shared.order is not outer.order:
            return shared.element.bits // 8
        length = shared.line_length * shared.storage_bits // 8
        return min(shared.align, outer.least_align, lowest_bit(length))


@tile.op("copy.commit")
class CopyCommit(Operation):
    """Closes a group of this thread's `tile.copy.async`s, even an empty one."""


@tile.op("copy.wait")
class CopyWait(GroupWait):
    """Waits until at most `pending` of this thread's latest groups of copies are unfinished."""


class Product(Collective):
    """`a * b + c` on whole tiles. A view stands for the window at its origin, over all its K."""

    satfinite = flag("satfinite")
    popc = modifier(POPC, default=None)
    a = operand(fragments(Role.A), Shared)
    b = operand(fragments(Role.B), Shared)

    @property
    def shape(self) -> MmaShape:
        a, b, c = (each.type for each in self.operands[:3])
        assert isinstance(a, Fragment | Shared) and isinstance(b, Fragment | Shared)
        k = b.shape[0] if isinstance(b, Fragment) else a.shape[-1]
        return MmaShape(*fragment_of(c).shape, k)

    def group(self, threads: int) -> int:
        return fragment_of(self.operands[2]).atom.threads

    def loaded(self, role: Role) -> Fragment:
        """The type of operand A or B in registers."""
        given = (self.a if role is Role.A else self.b).type
        if isinstance(given, Fragment):
            return given
        assert isinstance(given, Shared)
        packing = Packing.SHIFTED if given.padded and given.element is Element.e2m1 else None
        warpgroup = role is Role.A and fragment_of(self.operands[2]).warpgroup
        return Fragment(given.element, role, self.shape.of(role), warpgroup, packing)

    def check(self) -> None:
        shape, c = self.shape, fragment_of(self.operands[2])
        for role, each in zip(Role, self.operands[:2]):
            if isinstance(each.type, Shared):
                check_window(each, shape.of(role))
            else:
                check_shape(self, fragment_of(each), shape.of(role))
        a, b = self.a.type, self.b.type
        if isinstance(a, Shared) and isinstance(b, Shared) and b.shape[0] != shape.k:
            raise self.error(f"{a} and {b} differ in K")
        if self.loaded(Role.A).warpgroup != c.warpgroup:
            raise self.error(f"{self.a.type} and {c} must both be a warp's, or both a warpgroup's")
        if self.satfinite and (c.element is not Element.s32 or self.popc):
            raise self.error("satfinite is for 8- and 4-bit integers only")
        if c.warpgroup:
            self._check_wgmma(shape, c)

    def _check_wgmma(self, shape: MmaShape, c: Fragment) -> None:
        form = wgmma_form(element_of(self.a), element_of(self.b), c.element)
        if not isinstance(self.b.type, Shared):
            raise self.error(f"a warpgroup takes B from shared memory, found {self.b.type}")
        if self.popc != ("and.popc" if element_of(self.a) is Element.b1 else None):
            raise self.error("a warpgroup multiplies b1, and only b1, with .and.popc")
        if shape.k % form.k or shape.n not in form.widths:
            raise self.error(f"wgmma cannot make {shape}: see nv.wgmma.mma_async for its N and K")
        for role, each in zip(Role, self.operands[:2]):
            if isinstance(each.type, Shared):
                check_operand_view(each, role, shape.of(role))


@tile.op("mma")
class TileMma(Product, WarpProduct):
    """`%d = tile.mma %a, %b, %c` is `a * b + c`, for any multiple of an instruction's shape.

    A and B are fragments or shared views; a view stands for the window at its origin, over all its
    K. A warpgroup's accumulator uses wgmma, and waits for it. A warp's `satfinite` clamps once,
    at the end, and a warpgroup's after each instruction.

    A warp may also multiply f32, with IEEE fused multiply-adds; scale blocks of K by `scale_a` and
    `scale_b`; or keep integers off the tensor cores with `dp4a`.
    """

    dp4a = flag("dp4a")
    c = operand(fragments(Role.ACC))
    d = result(like=c)

    def multiplied(self, role: Role) -> Fragment:
        loaded = self.loaded(role)
        return loaded.with_packing(Packing.SHIFTED) if loaded.packing else loaded

    def check(self) -> None:
        shape, c = self.shape, fragment_of(self.c)
        if c.warpgroup:
            if self.dp4a or self.keywords:
                raise self.error("only a warp's product takes .dp4a or scales")
            return
        a, b = self.multiplied(Role.A), self.multiplied(Role.B)
        if self.dp4a and a.element not in (*INT8, *INT4):
            raise self.error(f"dp4a multiplies 8- and 4-bit integers, found {a.element}")
        scaling = self.scaling
        if a.element is Element.e2m1 and not a.packing:
            # Only the scaled instructions take two to a byte. Their scales can be ones.
            scaling = scaling or MX_SCALING
        forms = forms_for(a, b, c.element, self.popc, scaling)
        if a.element is b.element is c.element is Element.f32 and not scaling:
            return
        if not forms:
            raise self.lack_of_forms()
        if not any(form.shape.divides(shape) for form in forms):
            legal = listing(dict.fromkeys(form.shape for form in forms))
            raise self.error(f"{shape} is not a multiple of {legal}")


@tile.op("mma.async")
class TileMmaAsync(Product, WarpgroupCollective, Issuer, Committer):
    """A warpgroup's `tile.mma` as one group of wgmmas, left in flight for `nv.wgmma.wait_group`.

    Where `accumulate` is false, C is ignored.
    """

    c = operand(WARPGROUP_ACCUMULATOR, InFlight)
    accumulate = option(PRED)
    d = result(InFlight)

    def infer(self) -> Sequence[Type]:
        return [InFlight(fragment_of(self.c))]
