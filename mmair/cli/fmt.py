"""`mmair fmt`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

import mmair
from mmair.cli.options import Files
from mmair.cli.output import for_each_file, write_atomically
from mmair.errors import ArgumentError


def fmt(
    files: Files,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and fail if a file would change.")
    ] = False,
) -> None:
    """Rewrite files in the standard layout, keeping names and comments."""

    def ends_up_formatted(file: Path) -> bool:
        module = mmair.load(file)
        if not file.is_file():
            raise ArgumentError(f"{file} is not a regular file; 'mmair opt' prints a stream")
        text = str(module)
        if text.encode() == file.read_bytes():
            return True
        if check:
            print(f"{file} is not formatted", file=sys.stderr)
            return False
        # The original is about to go, so make sure that the new text means the same.
        if mmair.parse(text, f"<{file}, formatted>") != module:
            raise ArgumentError(f"formatting would change what {file} means, so it is left alone")
        write_atomically(file, text.encode())
        return True

    for_each_file(files, ends_up_formatted)
