"""`mmair check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import mmair
from mmair.cli.options import Files
from mmair.cli.output import for_each_file
from mmair.isa.targets import Target


def check(
    files: Files,
    arch: Annotated[
        list[str] | None, typer.Option(help="Also compile for this target. May be repeated.")
    ] = None,
) -> None:
    """Parse and verify files. Prints nothing if they are right."""
    targets = [Target.named(name) for name in arch or ()]

    def is_right(file: Path) -> bool:
        module = mmair.load(file)
        module.verify()
        for target in targets:
            from mmair.emit.compiler import compile_each

            compile_each(module, target)
        return True

    for_each_file(files, is_right)
