"""Compiles the engine's functions, with signatures taken from their annotations, and caches them.

numba would link each function into all of its callers and optimize it again there. A `routine`
is compiled once and called by symbol, which keeps the first compile short.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import llvmlite.binding
import numba
from filelock import FileLock
from llvmlite import ir
from numba.core import caching, cgutils, compiler, sigutils
from numba.core.ccallback import CFunc
from platformdirs import user_cache_path

from mmair.errors import MmairError
from mmair.sim.engine.extension import VectorType, define, lowers, numba_type
from mmair.sim.native import Vector

F = TypeVar("F", bound=Callable[..., Any])
_routines: list[Any] = []


def _signature(function: Any, *given: Any) -> Any:
    """A parameter or result annotated as plain `Vector` takes the type of the vector given."""
    vector = next((kind for kind in given if isinstance(kind, VectorType)), None)
    hints = get_type_hints(function, include_extras=True).values()
    *parameters, result = (vector if hint is Vector else numba_type(hint) for hint in hints)
    return numba.core.typing.signature(result, *parameters)


def _callable_from_engine(function: F, lowering: Callable[..., Any]) -> F:
    arity = function.__code__.co_argcount
    patterns = lowers((numba.types.Any,) * arity)
    define(function, arity, lambda *given: _signature(function, *given), patterns(lowering))
    return function


def inline(function: F) -> F:
    """A small function that becomes part of its callers."""

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = compiler.Flags()
        flags.forceinline, flags.error_model = True, "numpy"
        compiled = context.compile_subroutine(builder, function, signature, flags=flags)
        return context.call_internal_no_propagate(builder, compiled.fndesc, signature, args)[1]

    return _callable_from_engine(function, lowering)


def _symbol(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def routine(function: F) -> F:
    """A function with machine code of its own. It must be defined before its callers."""

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [arg.type for arg in args])
        callee = cgutils.get_or_insert_function(builder.module, kind, _symbol(function))
        return builder.call(callee, args)

    _routines.append(function)
    return _callable_from_engine(function, lowering)


@cache
def cache_folder() -> Path:
    """Named for the contents of the sources, since numba watches only a function's own file."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{numba.__version__} {sys.implementation.cache_tag}".encode())
    for source in sorted(
        path for part in ("isa", "sim") for path in (package / part).rglob("*.py")
    ):
        digest.update(source.read_bytes())
    return user_cache_path("mmair") / "simulator" / digest.hexdigest()[:16]


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, file: str) -> None:
        self._py_file = file

    @classmethod
    def from_function(cls, function: Any, file: str) -> _Locator:
        return cls(file)

    def get_cache_path(self) -> str:
        return str(cache_folder())

    def get_source_stamp(self) -> str:
        return cache_folder().name

    def get_disambiguator(self) -> str:
        return "0"


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.Cache):  # type: ignore[misc]
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = super().load_overload(signature, context)
        if found is None:
            _announce()
        return found


@cache
def _announce() -> None:
    print("mmair: compiling the simulator, once (under a minute)", file=sys.stderr, flush=True)


@cache
def compile_all() -> dict[str, Any]:
    """Every routine defined so far, compiled or loaded, by name."""
    compiled = {}
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        # Processes that start together wait for one compile.
        with FileLock(cache_folder() / "lock"):
            for function in _routines:
                signature = sigutils.normalize_signature(_signature(function))
                code: Any = CFunc(function, signature, {}, {"error_model": "numpy", "_nrt": False})
                code._cache = _Cache(function)
                code.compile()
                llvmlite.binding.add_symbol(_symbol(function), code.address)
                compiled[function.__name__] = code
    except OSError as error:
        raise MmairError(
            f"cannot keep the compiled simulator in {cache_folder()}: {error}"
        ) from None
    return compiled
