"""Parsers for the grammars in `grammar/`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from lark import Lark
from platformdirs import user_cache_path


def load_parser(name: str, **options: Any) -> Lark:
    """The LALR parser of `grammar/NAME.lark`. Its tables are kept in the user's cache folder."""
    package = Path(__file__).parent
    # A wheel has the grammars inside the package; a checkout has them beside it.
    folder = package if (package / "grammar").is_dir() else package.parent
    grammar = (folder / "grammar" / f"{name}.lark").read_text(encoding="utf-8")
    # Lark checks the tables against the grammar, and builds them anew if it cannot read them.
    tables = user_cache_path("mmair") / f"{name}.tables"
    with suppress(OSError):
        tables.parent.mkdir(parents=True, exist_ok=True)
    return Lark(grammar, parser="lalr", cache=str(tables), **options)
