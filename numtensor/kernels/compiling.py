"""How Python functions become machine code: on first use, one signature each, cached on disk.

A parameter's annotation is its compiled type. There are three kinds of function:

- `@scalar`: a rule for one value, callable from any kernel on any device, and from plain Python.
- `@Kernel`: a loop that Python calls with arrays.
- `@Step`: a loop over one tile of rows that `driver.run_steps` calls with pointers.
"""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

Bytes = Annotated[Any, types.uint8]
Int32s = Annotated[Any, types.int32]
Int64s = Annotated[Any, types.int64]
UInt64s = Annotated[Any, types.uint64]
Floats = Annotated[Any, types.float32]
Doubles = Annotated[Any, types.float64]
Texts = Annotated[Any, types.CPointer(types.uint8)]
Values = Annotated[Any, None]  # Of the dtype that the step is specialised for.
Inputs = Annotated[Any, "read"]  # A kernel is compiled for each set of dtypes that these two come in.
Outputs = Annotated[Any, "written"]
UInt64 = Any

# Kernels allocate nothing and never raise, so they need neither reference counts nor division checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

if hasattr(os, "register_at_fork"):
    # A fork while another thread compiles would leave the lock held in the child for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def scalar[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels. It stays an ordinary Python function."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def approximation[Function: Callable[..., Any]](function: Function) -> Function:
    """A `scalar` whose products and sums may be fused, which changes their last bit."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, fastmath={"contract"}, **_OPTIONS)(function)


def reordered[Function: Callable[..., Any]](function: Function) -> Function:
    """A `scalar` whose sums a loop may take in any order, and so in vectors."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)(function)


def with_globals(body: Callable[..., Any], **names: Any) -> Callable[..., Any]:
    """The same function, with other values behind these global names."""
    function = FunctionType(body.__code__, body.__globals__ | names)
    function.__annotations__ = body.__annotations__
    return function


def function_from(source: str, name: str, names: dict[str, Any]) -> Any:
    """The function that generated source defines."""
    namespace = {**names, "__name__": __name__}
    # Numba only caches a function that names a real file, and then reads that file from the function's first line on.
    # Python refuses to do so from within a docstring, so the source is placed on this very definition.
    placed = "\n" * (function_from.__code__.co_firstlineno - 1) + source.lstrip()
    exec(compile(placed, __file__, "exec"), namespace)
    return namespace[name]


class Kernel:
    """A function of 1-D contiguous arrays and integers that runs without the GIL."""

    _releases_gil = True

    def __init__(self, body: Callable[..., Any], variant: str = "") -> None:
        self._body, self._variant = body, variant
        kinds = body.__annotations__
        self._generic = [
            at for at, name in enumerate(inspect.signature(body).parameters) if kinds[name] in (Inputs, Outputs)
        ]
        self._compiled: dict[tuple[np.dtype[Any], ...], Callable[..., Any]] = {}

    def specialised(self, variant: str, **names: Any) -> Kernel:
        """The same loop, with other functions behind these global names."""
        return Kernel(with_globals(self._body, **names), variant)

    def compiled(self, *dtypes: np.dtype[Any]) -> Callable[..., Any]:
        """The machine code for `Inputs` and `Outputs` of these dtypes."""
        if dtypes not in self._compiled:
            given = iter(dtypes)
            signature = _parameter_types(
                self._body,
                lambda kind: _array_type(next(given), kind == "read") if isinstance(kind, str) else kind[::1],
            )
            variant = "_".join([self._variant, *map(str, dtypes)])
            options = {"nogil": self._releases_gil, "no_cfunc_wrapper": True}
            self._compiled[dtypes] = compile_cached(numba.njit, self._body, signature, variant, **options, **_OPTIONS)
        return self._compiled[dtypes]

    def __call__(self, *arguments: Any) -> Any:
        dtypes = tuple([arguments[at].dtype for at in self._generic])
        return (self._compiled.get(dtypes) or self.compiled(*dtypes))(*arguments)


class KernelWithGil(Kernel):
    """A kernel that reads Python objects."""

    _releases_gil = False


class Step:
    """A C function whose first parameter is the tile's row count and whose result is a status."""

    def __init__(self, body: Callable[..., int]) -> None:
        self.body = body
        self._compiled: dict[np.dtype[Any] | None, Any] = {}
        self.operands = list(inspect.signature(body).parameters)[1:]

    def address(self, dtype: np.dtype[Any] | None) -> int:
        """Where the machine code is, for `Values` of the given dtype."""
        if dtype not in self._compiled:
            parameters = _parameter_types(self.body, lambda element: types.CPointer(element or numba.from_dtype(dtype)))
            compiled = compile_cached(numba.cfunc, self.body, types.int64(*parameters), str(dtype), **_OPTIONS)
            self._compiled.setdefault(dtype, compiled)  # Another thread may be using its own copy already.
        return self._compiled[dtype].address


def compile_source(
    source: str,
    name: str,
    names: dict[str, Any],
    variant: str,
    integers: int,
    output: np.dtype[Any],
    inputs: list[np.dtype[Any]],
) -> Callable[..., Any]:
    """A kernel from generated source, whose parameters are integers, an output and inputs. `variant` identifies it."""
    signature = (*[types.int64] * integers, _array_type(output, False), *(_array_type(dtype, True) for dtype in inputs))
    return compile_cached(
        numba.njit,
        function_from(source, name, names),
        signature,
        variant,
        nogil=True,
        no_cfunc_wrapper=True,
        **_OPTIONS,
    )


def _array_type(dtype: np.dtype[Any], readonly: bool) -> Any:
    return types.Array(numba.from_dtype(dtype), 1, "C", readonly=readonly)


def _parameter_types(body: Callable[..., Any], container: Callable[[Any], Any]) -> tuple[Any, ...]:
    annotations = [parameter.annotation for parameter in inspect.signature(body).parameters.values()]
    return tuple(types.int64 if kind is int else container(kind.__metadata__[0]) for kind in annotations)


def compile_cached(jit: Any, body: Callable[..., Any], signature: Any, variant: str, **options: Any) -> Any:
    # Numba's cache can mix up two signatures of one function that processes compile at once, and it misses edits to
    # callees in other files. A name of its own for each signature and each state of the sources cures both.
    function = FunctionType(body.__code__, body.__globals__)
    function.__qualname__ = f"{body.__name__}_{variant}_{_build_digest()}"
    try:
        return jit(signature, cache=True, **options)(function)
    except RuntimeError, OSError:  # No cache folder is writable, or the disk is full.
        return jit(signature, **options)(function)


@functools.cache
def _build_digest() -> str:
    """Tells apart the kernel sources, and the compilers and processors that may share a home folder."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    machine = f"{numba.__version__} {llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"
    return hashlib.sha256(b"".join([*sources, machine.encode()])).hexdigest()[:16]
