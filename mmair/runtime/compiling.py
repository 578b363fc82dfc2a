"""`mmair.compile`."""

from __future__ import annotations

from mmair.dialects.builtin import Module
from mmair.emit.compiler import compile_program
from mmair.errors import ArgumentError
from mmair.isa.targets import Target
from mmair.runtime.devices import best_target, present_gpu
from mmair.runtime.kernel import Kernel


def compile(
    module: Module,
    arch: str | Target | None = None,
    *,
    name: str | None = None,
    strict: bool = False,
    optimize: bool = True,
) -> Kernel:
    """Compile one kernel of a module, which is left as it is.

    `arch` defaults to the GPU that is present, or else sm_90a. `name` picks one of several kernels.
    `strict` refuses an op that the target lacks, where the default is to expand it.
    """
    if not isinstance(module, Module):
        raise ArgumentError(f"compile takes a module, as parse and load give, not {module!r:.60}")
    target = best_target(present_gpu()) if arch is None else Target.named(arch)
    return Kernel(compile_program(module, target, name, strict=strict, optimize=optimize))
