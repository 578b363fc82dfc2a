from __future__ import annotations

import inspect
import pickle
import pydoc
import runpy
import traceback
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import mmair
from mmair.builder import (
    Expr,
    Fragment,
    Module,
    Variable,
    arith,
    define_kernel,
    f32,
    gpu,
    loop,
    nv,
    s32,
    tile,
    when,
)
from mmair.isa.elements import Element
from mmair.passes import Rules
from mmair.testing import assert_round_trips

Row = Annotated[Expr, "gmem<32xf32>"]
Acc = Annotated[Expr, "frag<acc, 16x8xf32>"]
X = np.arange(32, dtype=np.float32)


def launch(kernel, *args, **named):
    out = np.zeros(32, np.float32)
    kernel(X, out, *args, device="sim", **named)
    return out


@mmair.func
def power(x: f32, *, n: int) -> f32:
    return x if n == 1 else x * power(x, n=n - 1)


@mmair.func
def sum_and_half(x: f32, y: f32):
    return x + y, 0.5


@mmair.kernel(threads=32)
def series(x: Row, out: Row, bias: f32, *, terms: int = 3) -> None:
    i = gpu.thread_id()
    value = gpu.load(x[i])
    total, half = sum_and_half(bias, 1)
    for n in range(1, terms + 1):
        total = total + power(value, n=n) * half
    gpu.store(out[i], total)


def test_loops_unroll_and_constants_specialize():
    for named in ({}, {"terms": 1}, {"terms": 4}, {"terms": 1}):
        powers = sum(X**n for n in range(1, named.get("terms", 3) + 1))
        np.testing.assert_array_equal(launch(series, 2.0, **named), 3 + powers / 2)
    compiled = mmair.compile(series.specialize(terms=2), "sm_75")
    np.testing.assert_array_equal(launch(compiled, -1.0), (X + X * X) / 2)


def test_a_kernel_pickles_with_its_constants():
    copy = pickle.loads(pickle.dumps(series.specialize(terms=1)))
    np.testing.assert_array_equal(launch(copy, 0.0), 1 + X / 2)


def test_each_variant_of_a_func_is_in_the_module_once():
    names = ["sum_and_half", "power", "power_1", "power_2", "series"]
    assert list(series.module.symbols()) == names
    assert_round_trips(series.module)


def test_annotations_see_the_variables_around_them():
    def product(k):
        @mmair.kernel(threads=32)
        def product(
            a: Annotated[Expr, f"gmem<16x{k}xf16, row>"],
            b: "gmem<Kx8xf16, col>",  # noqa: F722 - a notebook's short form
            c: Annotated[Expr, "gmem<16x8xf32, row>"],
        ) -> None:
            acc = Variable(tile.zero(returns=Acc))
            with loop(0, b.dim(0), 16) as step:
                lhs = tile.load(a[0, step], returns="frag<a, 16x16xf16>")
                rhs = tile.load(b[step, 0], returns="frag<b, 16x8xf16>")
                acc.set(tile.mma(lhs, rhs, acc))
            tile.store(c, acc)

        return product

    kernel, random = product(48), np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(16, 48), (48, 8)])
    c = np.zeros((16, 8), np.float32)
    kernel(a, b, c, arch="sm_80", device="sim")
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)
    assert "for %step = 0" in str(kernel) and "%lhs = tile.load %a[0, %step]" in str(kernel)


def swapped(x: Row):
    a = tile.zero(returns="frag<a, 16x16xf16>")
    nv.mma.sync.m16n8k16(a, a, tile.zero(returns=Acc))  # here


def branches_in_python(x: Row):
    if gpu.thread_id() < 3:  # here
        gpu.barrier()


def ranges_in_python(n: s32):
    for _ in range(n):  # here
        gpu.barrier()


def leaks(x: Row):
    with loop(0, 4) as i:
        value = gpu.load(x[i])
    gpu.store(x[0], value)  # here


def returns_early(x: Row):
    with when(gpu.thread_id() > 3):
        return  # here
    gpu.store(x[0], 1.0)


def breaks_out(x: Row):
    for i in range(4):
        with when(gpu.thread_id() == i):
            break  # here


def misspells(x: Row):
    gpu.thread_idx()  # here


def makes_a_bad_type(x: Row):
    Fragment(Element.f16, "a", (3, 3))  # here


def calls_with_an_integer(x: Row):
    power(gpu.thread_id())  # here


def splits_a_barrier(x: Row):
    with when(gpu.thread_id() < 3):
        gpu.barrier()  # here


def untyped(x):  # here
    pass


def typed_for_python(n: int):  # here
    pass


def mistyped(x: Annotated[Expr, "gmem<4xf33>"]):  # here
    pass


def gives_a_value(n: s32):  # here
    return n


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (swapped, "operand 'b' must be"),
        (branches_in_python, r"with when\(condition\)"),
        (ranges_in_python, r"with loop\("),
        (leaks, "%value: f32 was made in a loop.* make a Variable"),
        (returns_early, "`return` cannot leave a `with` block"),
        (breaks_out, "`break` cannot leave a `with` block"),
        (misspells, "did you mean 'gpu.thread_id'"),
        (makes_a_bad_type, "multiple of 8x8"),
        (calls_with_an_integer, "'x' must be f32, found s32"),
        (splits_a_barrier, "needs a whole"),
        (untyped, "'x' needs a type"),
        (typed_for_python, "after `\\*` is a Python constant"),
        (mistyped, "'x': unknown element type 'f33'"),
        (gives_a_value, "returns nothing"),
    ],
)
def test_a_mistake_is_raised_at_its_own_line(function, message):
    with pytest.raises(mmair.MmairError, match=message) as caught:
        mmair.kernel(threads=32)(function)
    assert caught.value.location.file == __file__
    assert caught.value.location.text.endswith("# here")


def test_the_traceback_ends_in_the_users_function():
    with pytest.raises(mmair.VerifyError) as caught:
        mmair.kernel(threads=32)(swapped)
    assert traceback.extract_tb(caught.tb)[-1].name == "swapped"


def test_misuse_of_the_decorators():
    with pytest.raises(mmair.VerifyError, match=r"write @kernel\(threads="):
        mmair.kernel(swapped)
    with pytest.raises(mmair.VerifyError, match="annotated to return s32, but gives f32"):

        @mmair.func
        def wrong(x: f32) -> s32:
            return x

    @mmair.kernel(threads=32)
    def scale(x: Row, out: Row, *, by: float) -> None:
        gpu.store(out[gpu.thread_id()], gpu.load(x[gpu.thread_id()]) * by)

    with pytest.raises(mmair.ArgumentError, match="needs by="):
        mmair.compile(scale)
    with pytest.raises(mmair.ArgumentError, match="no constant 'bye'"):
        scale.specialize(bye=1)
    with pytest.raises(mmair.VerifyError, match="while a kernel or func is being built"):
        power(1.0)
    np.testing.assert_array_equal(launch(scale, by=3.0), 3 * X)


def test_defining_a_kernel_again_replaces_it_unless_that_fails():
    module = Module.empty()
    for number in (1.0, 2.0):
        with define_kernel(module, "k", {"x": Row, "out": Row}, threads=32) as (_, out):
            gpu.store(out[gpu.thread_id()], number)
    with pytest.raises(mmair.VerifyError), define_kernel(module, "k", {}, threads=32):
        gpu.load(3)
    np.testing.assert_array_equal(launch(mmair.compile(module)), np.full(32, 2))


def test_a_rerun_cell_replaces_its_op_and_its_rule():
    cell = """
from mmair.builder import Expr, OpPath
from mmair.dialects.scalars import F32
from mmair.ir import Dialect, Pure, operand, result

@Dialect("cell").op("scale")
class Scale(Pure):
    source = operand(F32)
    value = result(F32)
"""
    rule = "@rules.on(Scale)\ndef lower(op, target): return Expr(op.source) * {}"
    rules = Rules()
    names = {"__name__": "__main__", "rules": rules}
    for source in (cell, cell, rule.format(2.0), rule.format(5.0)):
        exec(source, names)

    @mmair.kernel(threads=32)
    def scaled(x: Row, out: Row) -> None:
        i = gpu.thread_id()
        gpu.store(out[i], names["OpPath"]("cell").scale(gpu.load(x[i])))

    np.testing.assert_array_equal(launch(mmair.compile(scaled, rules=rules)), 5 * X)
    with pytest.raises(mmair.VerifyError, match=r"cell\.scale: has no PTX"):
        mmair.compile(scaled)


def test_ops_complete_and_answer_help():
    assert {"mma", "ldmatrix", "cp"} <= set(dir(nv)) and "async_" in dir(tile.copy)
    assert "and_" in dir(arith)
    assert {"x1", "x4", "trans", "b16"} <= set(dir(nv.ldmatrix.m8n8))
    assert "m8n8" not in dir(nv.ldmatrix.m8n8)
    assert list(inspect.signature(gpu.atomic.add).parameters)[:3] == ["place", "value", "mask"]
    text = pydoc.render_doc(nv.mma.sync)
    assert "`a * b + c`" in text and ".m16n8k16" in text and "frag<b, ...>" in text
    assert "gpu.barrier.warp" in pydoc.render_doc(gpu)


def test_the_example_with_its_own_op_and_pass(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_op.py"))
    example["main"]()
    printed = capsys.readouterr().out
    assert printed.count("act.saturate") == 2 and "arith.min" not in printed
    assert "with 1 cvt.sat" in printed
