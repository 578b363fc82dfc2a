"""`mmair.compile`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mmair.builder.tracing import Traced, module_of
from mmair.dialects.builtin import Module
from mmair.emit.compiler import compile_program
from mmair.ir import Pass
from mmair.isa.targets import Target
from mmair.passes import Rules
from mmair.runtime.devices import best_target, present_gpu
from mmair.runtime.kernel import Kernel


def choose_target(arch: str | Target | None) -> Target:
    return best_target(present_gpu()) if arch is None else Target.named(arch)


def compile(
    module: Module | Traced,
    arch: str | Target | None = None,
    *,
    name: str | None = None,
    strict: bool = False,
    optimize: bool = True,
    passes: Sequence[Pass] = (),
    rules: Rules | None = None,
) -> Kernel:
    """Compile a `@kernel` function, or one kernel of a module, which is left as it is.

    `arch` defaults to the GPU that is present, or else sm_90a. `name` picks one of several kernels.
    `strict` refuses an op that the target lacks, where the default is to expand it. Your own
    `passes`, and then your `rules`, run once calls have been inlined.
    """
    build = partial(
        compile_program,
        module_of(module),
        choose_target(arch),
        name,
        strict=strict,
        optimize=optimize,
        passes=tuple(passes),
        rules=rules,
    )
    return Kernel(build(), build)
