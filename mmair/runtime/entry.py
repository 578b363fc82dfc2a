"""What PTX text declares about a kernel. The body is left to ptxas and the simulator."""

from __future__ import annotations

import re
from contextlib import suppress

from attrs import frozen

from mmair.errors import ArgumentError, Location, ParseError, listing, suggestion
from mmair.isa.elements import Element
from mmair.isa.targets import Target

Dim3 = tuple[int, int, int]

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_VERSION = re.compile(r"^[ \t]*\.version\s+(\d{1,3})\.(\d{1,3})\b", re.MULTILINE)
_TARGET = re.compile(r"^[ \t]*\.target\s+(sm_\d+[af]?)", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$%]++)\s*+(?:\(([^()]*)\))?((?:(?!\.entry\b)[^{}])*+)\{")
_GLOBAL_VARIABLE = re.compile(r"(?:^|[;}])[ \t]*(?:\.\w+\s+)?\.global\s", re.MULTILINE)
_PARAM = re.compile(
    r"\s*\.param\b.*?\.(?P<type>[bus](?:8|16|32|64)|f(?:16|32|64))\b.*?"
    r"(?P<name>[A-Za-z_$%][\w$]*)\s*(?:\[\s*(?P<count>\w+)\s*\])?\s*",
    re.DOTALL,
)


@frozen
class RawParam:
    """A parameter as PTX declares it: one value, or an array of `count` of them."""

    name: str
    element: Element
    count: int | None

    @property
    def size(self) -> int:
        return self.element.bits // 8 * (self.count or 1)

    def __str__(self) -> str:
        return f".{self.element}" + (f"[{self.count}]" if self.count else "")


@frozen
class Entry:
    """A kernel's name, parameters and launch bounds."""

    name: str
    arch: str
    params: tuple[RawParam, ...]
    required_block: Dim3 | None
    largest_block: Dim3 | None
    cluster: Dim3 | None
    reads_block_index: bool
    has_variables: bool
    """Whether the module has `.global` variables, which last from one launch to the next."""


def read_entry(ptx: str, name: str | None, file: str) -> Entry:
    """The kernel of that name, or the only one."""
    code = _COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n") or " ", ptx)
    entries = {found[1]: found for found in _ENTRY.finditer(code)}
    target = _TARGET.search(code)
    if not target or not entries:
        missing = "kernel (.entry)" if target else ".target line"
        raise ParseError(f"this PTX has no {missing}", Location(file, 1, source=ptx))
    if name is None and len(entries) > 1:
        raise ArgumentError(f"{file} has several kernels: give name= {listing(entries)}")
    if name is not None and name not in entries:
        hint = suggestion(name, entries) or f"; it has {listing(entries, 'and')}"
        raise ArgumentError(f"{file} has no kernel '{name}'{hint}")
    header = entries[name or next(iter(entries))]
    declarations, directives = header[2] or "", header[3]

    def unreadable(what: str, text: str) -> ParseError:
        line = code.count("\n", 0, code.index(text, header.start())) + 1
        return ParseError(f"cannot read {what} '{text:.60}'", Location(file, line, source=ptx))

    def param(declaration: str) -> RawParam:
        found = _PARAM.fullmatch(declaration)
        count = _positive(found["count"]) if found and found["count"] else None
        if not found or (found["count"] and not count):
            raise unreadable("the parameter", declaration.strip())
        return RawParam(found["name"], Element[found["type"]], count)

    def bound(directive: str) -> Dim3 | None:
        if not (found := re.search(rf"\.{directive}\b([\w\s,]*)", directives)):
            return None
        x, y, z, *rest = *map(_positive, found[1].split(",")), 1, 1
        if not (x and y and z) or len(rest) > 2:
            raise unreadable("one to three positive integers in", found[0].strip())
        return x, y, z

    return Entry(
        name=header[1],
        arch=target[1],
        params=tuple(map(param, declarations.split(","))) if declarations.strip() else (),
        required_block=bound("reqntid"),
        largest_block=bound("maxntid"),
        cluster=bound("reqnctapercluster"),
        reads_block_index="%ctaid" in code or "%clusterid" in code,
        has_variables=bool(_GLOBAL_VARIABLE.search(code)),
    )


def _positive(text: str) -> int | None:
    """The value of an integer that is written as in C, if it is from 1 to 2^32 - 1."""
    with suppress(ValueError):
        number = int(re.sub(r"^0(?=\d)", "0o", text.strip().removesuffix("U")), 0)
        return number if 0 < number < 2**32 else None
    return None


def retargeted(ptx: str, target: Target) -> str:
    """The same instructions, declared for another target."""

    def version(found: re.Match[str]) -> str:
        return ".version {}.{}".format(*max((int(found[1]), int(found[2])), target.ptx))

    return _TARGET.sub(f".target {target}", _VERSION.sub(version, ptx))
