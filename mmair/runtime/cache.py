"""Results kept in memory and on disk. `MMAIR_NO_CACHE=1` turns both off."""

from __future__ import annotations

import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import platformdirs

P = ParamSpec("P")
R = TypeVar("R")

REMEMBERED_RESULTS = 512
CHECKSUM_BYTES = hashlib.sha256().digest_size


def caching() -> bool:
    return os.environ.get("MMAIR_NO_CACHE", "0") in ("", "0")


def directory() -> Path:
    return Path(os.environ.get("MMAIR_CACHE_DIR") or platformdirs.user_cache_dir("mmair"))


def memoize(function: Callable[P, R]) -> Callable[P, R]:
    """Remember a function's latest results by its arguments, which must be hashable."""
    remembering = functools.lru_cache(REMEMBERED_RESULTS, typed=True)(function)

    @functools.wraps(function)
    def memoized(*args: P.args, **kwargs: P.kwargs) -> R:
        chosen = cast("Callable[P, R]", remembering) if caching() else function
        return chosen(*args, **kwargs)

    return memoized


def stored(key: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    """The bytes on disk under this key and this version of mmair, built if absent or damaged."""
    if not caching():
        return build()
    path = directory() / "entries" / hashlib.sha256(repr((_sources(), key)).encode()).hexdigest()
    with suppress(OSError):
        entry = path.read_bytes()
        if entry == _sealed(entry[CHECKSUM_BYTES:]):
            return entry[CHECKSUM_BYTES:]
    content = build()
    # A rename is atomic, so writers need no lock. A full or read-only disk only costs time.
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_sealed(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return content


def _sealed(content: bytes) -> bytes:
    return hashlib.sha256(content).digest() + content


@functools.cache
def _sources() -> str:
    """A digest of the package: unlike a version number, it changes with every edit."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
