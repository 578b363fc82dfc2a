"""`mmair emit`."""

from __future__ import annotations

import sys
from enum import StrEnum
from typing import Annotated

import typer

import mmair
from mmair.cli.options import DEFAULT_ARCH, Arch, File, KernelName, Output
from mmair.cli.output import deliver
from mmair.errors import ArgumentError


class Format(StrEnum):
    ptx = "ptx"
    cubin = "cubin"


def emit(
    file: File,
    arch: Arch = DEFAULT_ARCH,
    format: Annotated[Format, typer.Option(help="A cubin needs ptxas.")] = Format.ptx,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse an op that the target lacks; never expand it.")
    ] = False,
    name: KernelName = None,
    output: Output = None,
) -> None:
    """Compile a kernel. Ops that had to be expanded for the target are listed on stderr."""
    if format is Format.cubin and output is None and sys.stdout.isatty():
        raise ArgumentError("a cubin is not text: give -o FILE")
    kernel = mmair.compile(mmair.load(file), arch=arch, name=name, strict=strict)
    for expansion in kernel.expansions:
        print(expansion, file=sys.stderr)
    deliver(kernel.cubin if format is Format.cubin else kernel.ptx.encode(), output, file)
