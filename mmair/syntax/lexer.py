"""Tokens, by the grammar's terminals and the rule for where a line ends."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lark import Token
from lark.common import LexerConf
from lark.lexer import Lexer

RESERVED_WORDS = frozenset(
    {"type", "kernel", "func", "for", "to", "step", "carry", "if", "else"}
    | {"true", "false", "inf", "nan"}
)
_OPENERS = {"LPAR", "LSQB", "_OPEN_ATTRIBUTES"}
_CLOSERS = {"RPAR", "RSQB", "CLOSE"}


class LineLexer(Lexer):
    """Splits text that ends in a line break. What no terminal matches becomes an UNKNOWN token."""

    def __init__(self, conf: LexerConf) -> None:
        terminals = sorted(conf.terminals, key=lambda each: (-each.priority, each.name))
        self.fixed = {t.pattern.value: t.name for t in terminals if t.pattern.type == "str"}
        choices = {t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"}
        choices["PUNCTUATION"] = "|".join(re.escape(t) for t in self.fixed if not t.isalpha())
        choices["UNKNOWN"] = r".[\w.]*"
        alternatives = "|".join(f"(?P<{name}>{pattern})" for name, pattern in choices.items())
        self.pattern = re.compile(rf"[ \t]*+(?:{alternatives})", re.ASCII)

    def lex(self, text: str) -> Iterator[Token]:  # type: ignore[override]
        line, line_start, depth = 1, 0, 0
        statement: list[Token] = []
        for match in self.pattern.finditer(text):
            kind = match.lastgroup or ""
            spelling, start = match[kind], match.start(kind)
            if kind == "PUNCTUATION" or kind == "WORD":
                kind = self.fixed.get(spelling, kind)
            token = Token(kind, spelling, start, line, start - line_start + 1)
            if kind != "NEWLINE":
                statement.append(token)
                if kind in _OPENERS:
                    depth += 1
                elif depth and kind in _CLOSERS:
                    depth -= 1
                continue
            line, line_start = line + 1, match.end()
            if not (depth or (statement and statement[-1].type == "COMMA")):
                yield from statement
                yield token
                statement.clear()
            elif spelling != "\n":
                # The printer wraps a statement anew, so a comment within it goes ahead of it.
                yield token
        yield from statement
