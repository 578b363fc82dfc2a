"""The text form of the IR. It finds ops and types in the registry, and imports no dialect."""

from mmair.syntax.lexer import RESERVED_WORDS
from mmair.syntax.parser import load, parse, read_source
from mmair.syntax.printer import format_op

__all__ = ["RESERVED_WORDS", "format_op", "load", "parse", "read_source"]
