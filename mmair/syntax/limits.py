"""Bounds on the text, far above real use, that keep bad input from costing time or memory."""

from mmair.ir import MAX_NESTING

MAX_SOURCE_SIZE = 8 * 2**20
"""The most characters in one text."""
MAX_STATEMENT_TOKENS = 100_000

TOO_LARGE = f"the text is over the limit of {MAX_SOURCE_SIZE:,} characters"
TOO_LONG = f"this statement is over the limit of {MAX_STATEMENT_TOKENS:,} tokens"
TOO_DEEP = f"this is nested more than {MAX_NESTING} deep"
