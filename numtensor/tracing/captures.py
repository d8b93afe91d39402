"""What a function reaches through its closure and globals: random generators, and names that may be rebound."""

import contextlib
import dis
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_DEEPEST_REACH = 6
_MOST_ITEMS = 64  # Of one container.

# A function that uses one of these names draws entropy, which leaves no state behind to compare.
_FRESH_ENTROPY = {"default_rng", "RandomState", "SystemRandom", "urandom", "uuid4", "secrets"}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _names(function: FunctionType) -> set[str]:
    return {name for code in _codes(function.__code__) for name in code.co_names}


def _cells(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not bound yet.
            yield name, cell.cell_contents


def _package(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")).partition(".")[0]


def _is_library(value: Any) -> bool:
    return _package(value) in ("numtensor", "numpy", "pandas", "torch")


def _neighbours(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        names = sorted(_names(value))
        used = [
            *(value.__globals__[name] for name in names if name in value.__globals__),
            *dict(_cells(value)).values(),
        ]
        for module in used:  # This loop also visits what it adds, as for `package.module.function`.
            if (
                isinstance(module, ModuleType)
                and not _is_library(module)
                and _package(module) not in sys.stdlib_module_names
            ):
                members = [vars(module)[name] for name in names if name in vars(module)]
                used += [member for member in members if not any(member is known for known in used)]
        return [*used, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, ModuleType):
        return []
    if isinstance(value, type):
        return [*value.__bases__, *vars(value).values()]
    parts = [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
    return [*parts, type(value), *getattr(value, "__dict__", {}).values()]


def captured(value: FunctionType | type) -> Any:
    """What decides how a function or a class behaves. One of an installed package is known by its name."""
    home = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
    if _is_library(value) or "site-packages" in home or _package(value) in sys.stdlib_module_names:
        return value.__module__, value.__qualname__
    return getattr(value, "__code__", value.__name__), _neighbours(value)


def _wrapped(value: Any) -> list[Any]:
    """A library's own objects are only followed to a method's owner and a decorated function."""
    return [getattr(value, "__self__", None), getattr(value, "__wrapped__", None)]


def _reachable(function: Any) -> list[Any]:
    seen, level = {id(function): function}, [function]
    for _ in range(_DEEPEST_REACH):
        found = [item for value in level for item in (_wrapped(value) if _is_library(value) else _neighbours(value))]
        level = [
            seen.setdefault(id(item), item)
            for item in found
            if id(item) not in seen and not isinstance(item, str | int | float)
        ]
    return list(seen.values())


def _accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set the state of a random generator."""
    if value is random or (isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)):
        return value.getstate, value.setstate
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, functools.partial(setattr, value.bit_generator, "state")
    if value is np.random or isinstance(value, np.random.RandomState):
        return functools.partial(value.get_state, legacy=False), value.set_state
    torch = sys.modules.get("torch")
    if torch is not None and type(value) is torch.Generator:
        return lambda: value.get_state().numpy(), lambda state: value.set_state(torch.from_numpy(state))
    return None


def global_generators() -> list[Any]:
    """The accessors of Python's, NumPy's and, if it is loaded, PyTorch's."""
    shared = [random, np.random, getattr(sys.modules.get("torch"), "default_generator", None)]
    return list(filter(None, map(_accessors, shared)))


@contextlib.contextmanager
def watching_randomness(function: Any) -> Iterator[list[Any]]:
    """Yields a list that afterwards is non-empty if `function` drew random numbers. Generators get their state back."""
    reached = _reachable(function)
    drew: list[Any] = [
        value
        for value in reached
        if isinstance(value, FunctionType) and not _is_library(value) and _names(value) & _FRESH_ENTROPY
    ]
    generators = [(get, put, get()) for get, put in (*global_generators(), *filter(None, map(_accessors, reached)))]
    try:
        yield drew
    finally:
        for get, put, before in generators:
            if pickle.dumps(get()) != pickle.dumps(before):
                put(before)
                drew.append(get)


def frozen(function: Any) -> Any:
    """`function` with its closure and global names bound as they are now, as a trace would see them.

    The same goes for the functions of its module that it calls. Names that any of them assigns stay shared.
    """
    if isinstance(function, functools.partial):
        return functools.partial(frozen(function.func), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return MethodType(frozen(function.__func__), function.__self__)
    if not isinstance(function, FunctionType) or _is_library(function):
        return function
    home = function.__globals__
    family = [value for value in _reachable(function) if isinstance(value, FunctionType) and value.__globals__ is home]
    steps = [step for member in family for code in _codes(member.__code__) for step in dis.get_instructions(code)]
    assigned = {step.argval for step in steps if step.opname == "STORE_DEREF"}
    names = home if any(step.opname == "STORE_GLOBAL" for step in steps) else dict(home)
    copies: dict[int, FunctionType] = {}
    cells: list[CellType] = []
    for member in family:
        bound = {name: CellType(value) for name, value in _cells(member) if name not in assigned}
        closure = tuple(
            bound.get(*pair) for pair in zip(member.__code__.co_freevars, member.__closure__ or (), strict=True)
        )
        copy = copies[id(member)] = FunctionType(member.__code__, names, member.__name__, member.__defaults__, closure)
        copy.__kwdefaults__, copy.__dict__ = member.__kwdefaults__, member.__dict__
        cells += bound.values()
    for cell in cells:
        cell.cell_contents = copies.get(id(cell.cell_contents), cell.cell_contents)
    if names is not home:
        names.update({name: copies[id(value)] for name, value in names.items() if id(value) in copies})
    return copies[id(function)]
