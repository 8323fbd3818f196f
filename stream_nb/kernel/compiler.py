"""Compilation decorators, and the on-disk cache of machine code."""

import hashlib
import inspect
import logging
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from llvmlite import ir
from numba.core import caching, cgutils, event, types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic as numba_intrinsic

_IMPORTED_MODULE = re.compile(rb"^from (stream_nb\.[\w.]+) import", re.MULTILINE)
logger = logging.getLogger(__name__)
# numba's annotations include an intrinsic's first argument, which callers do not pass.
intrinsic: Callable[[Any], Callable[..., Any]] = numba_intrinsic

# Python owns all the memory, so compiled code needs no reference counts, which are slow.
HELPER_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorates a function that only compiled code calls."""
    return cast(Function, numba.njit(forceinline=True, **HELPER_OPTIONS)(function))


def compile_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorates a function that Python calls."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)


def compile_specialized(entry: Any, example_arguments: tuple[Any, ...]) -> Any:
    """Returns `entry` for these argument types only, without numba's dispatch on each call."""
    return entry.compile(tuple(map(numba.typeof, example_arguments)))


@cache
def compile_callback(function: Callable[..., int], *argument_types: types.Type) -> int:
    """Compiles a function of two native structs, and returns its address for `invoke_callback`.

    Calling by address lets a model compile only the feature kinds that it uses.
    """
    signature = (argument_types, types.intp)
    callback: Any = CFunc(function, signature, locals={}, options={"error_model": "numpy"})
    callback._cache = _OptionalCache(function)
    callback.compile()
    _callbacks.append(callback)
    return int(callback.address)


_callbacks: list[object] = []  # Owns the machine code behind the returned addresses.


@intrinsic
def invoke_callback(_: Any, address: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, *callback_arguments = arguments
        callback = ir.FunctionType(cgutils.intp_t, [value.type for value in callback_arguments])
        return builder.call(builder.inttoptr(target, callback.as_pointer()), callback_arguments)

    return types.intp(types.intp, first, second), generate


@intrinsic
def prefetch_row(_: Any, table: Any, row: Any) -> Any:
    """Starts loading `table[row]` into the CPU cache, so that several misses overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(table)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *(cgutils.int32_t(flag) for flag in (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(table, types.intp), generate


def mark_alias_region(instruction: Any, region: str) -> Any:
    """Declares that a load or store does not alias any other `region`, so that LLVM can keep values
    from one region in registers across stores to another."""
    node = instruction.module.add_metadata
    type_node = node([region, node(["regions"]), cgutils.intp_t(0)])
    instruction.set_metadata("tbaa", node([type_node, type_node, cgutils.intp_t(0)]))
    return instruction


@cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    """Returns a module's source, and the modules of this package that it imports from."""
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return source, [name.decode() for name in _IMPORTED_MODULE.findall(source)]


@cache
def _get_cache_directory(module: str) -> str:
    """numba detects a change to a function's own file, but not to the files that it inlines from.
    So the directory is named after the source of the module and of all that it imports, and
    after NUMBA_BOUNDSCHECK, which numba's own cache key omits."""
    modules = [module]
    settings: Any = numba.config
    digest = hashlib.sha256(b"boundscheck" if settings.BOUNDSCHECK else b"")
    for name in modules:
        source, imported = _read_module(name)
        digest.update(source)
        modules += [other for other in dict.fromkeys(imported) if other not in modules]
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("stream-nb")
    return str(Path(base, f"compiled-{digest.hexdigest()[:12]}"))


class _CacheLocator(caching.UserProvidedCacheLocator):
    def __init__(self, function: Callable[..., Any], source_path: str) -> None:
        super().__init__(function, source_path)
        directory = _get_cache_directory(function.__module__)
        self._cache_path = str(Path(directory, self.get_suitable_cache_subpath(source_path)))

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> _CacheLocator:
        return cls(function, source_path)


class _CacheImplementation(caching.CompileResultCacheImpl):
    # numba's default locators fall back to __pycache__, which is not keyed by the source digest.
    _locator_classes = [_CacheLocator]  # noqa: RUF012


class _OptionalCache(caching.FunctionCache):
    """A cache whose failure to read or write costs only a compilation."""

    _impl_class = _CacheImplementation
    _has_warned = False

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            if not _OptionalCache._has_warned:
                _OptionalCache._has_warned = True
                logger.warning(
                    "Cannot use the compile cache %s (%s), so every start compiles. "
                    "Set NUMBA_CACHE_DIR to an empty, writable directory.",
                    self.cache_path,
                    error,
                )


class _FirstCompileNotice(event.Listener):
    is_logged = False

    def on_start(self, started: Any) -> None:
        if not self.is_logged and started.data["dispatcher"].__module__.startswith("stream_nb"):
            self.is_logged = True
            logger.info("Compiling for this machine. That takes some seconds, and is done once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompileNotice())
