"""The text form of the IR. It finds ops and types in the registry, and imports no dialect."""

from mmair.ir import MAX_NESTING
from mmair.syntax.lexer import RESERVED_WORDS
from mmair.syntax.parser import MAX_SOURCE_SIZE, load, parse, read_source
from mmair.syntax.printer import format_op

__all__ = [
    "MAX_NESTING",
    "MAX_SOURCE_SIZE",
    "RESERVED_WORDS",
    "format_op",
    "load",
    "parse",
    "read_source",
]
