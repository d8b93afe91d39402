"""One loop for a chain of elementwise ops, written as source and compiled like any other kernel."""

import functools
import hashlib
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from numtensor.kernels import intrinsics, scalars, transcendentals
from numtensor.kernels.broadcasting import COLUMN, FULL, ROW, SINGLE, Link
from numtensor.kernels.compiling import compile_source

RULES = scalars.RULES | transcendentals.RULES

NAMES = RULES | {
    "np": np,
    **{
        name: getattr(intrinsics, name)
        for name in ("interleave_loops", "staging", "stream", "finish_streams", "STAGED")
    },
    "is_outside": scalars.is_outside,
    "from_half": scalars.from_half,
    "to_half": scalars.to_half,
}
_PLACES = {SINGLE: "0", COLUMN: "np.uint64(row)", ROW: "np.uint64(first + i)", FULL: "np.uint64(start + i)"}

_LOOP = """
def chain(start, stop, width, out, {parameters}):
    refused = False
    {single}
    row = start // width
    while start < stop:
        first = start - row * width
        count = min(width - first, stop - start)
        {column}
        for i in range(count):
            {body}
        start += count
        row += 1
    interleave_loops()
    return refused
"""

# A short row would be all overhead, unless the compiler knows its width. `start` and `stop` count rows.
_NARROW_LOOP = """
def chain(start_row, stop_row, width, out, {parameters}):
    refused, first = False, 0
    {single}
    for row in range(start_row, stop_row):
        start = row * {width}
        {column}
        for i in range({width}):
            {body}
    return refused
"""

# A result too large for the cache is staged in small pieces, which are stored past it.
_STREAMING_LOOP = """
def chain(start, stop, width, out, {parameters}):
    refused, staged, stored = False, staging(out), start
    {single}
    row = start // width
    while start < stop:
        first, place = start - row * width, start & (STAGED - 1)
        count = min(width - first, stop - start, STAGED - place)
        {column}
        for i in range(count):
            {body}
        start += count
        row += first + count == width
        if start - stored == STAGED:
            stream(out, stored, staged, 0)
            stored = start
        elif place + count == STAGED or start == stop:
            while stored < start:
                out[stored] = staged[stored & (STAGED - 1)]
                stored += 1
    finish_streams()
    interleave_loops()
    return refused
"""


def rule_name(name: str, dtype: np.dtype[Any], rules: Container[str] = RULES) -> str | None:
    """The most specific rule of that name for arguments of `dtype`."""
    exact, family = "float32" if dtype == np.float16 else dtype.name, "float" if dtype.kind == "f" else "integer"
    return next((rule for rule in (f"{name}_{exact}", f"{name}_{family}", name) if rule in rules), None)


def statements(
    dtypes: list[np.dtype[Any]], links: tuple[Link, ...], target: str, rules: Container[str] = RULES
) -> Iterator[str]:
    """A float16 is held as a float32, and rounded after each op."""
    for link in links:
        given, arguments = dtypes[link.arguments[-1]], ", ".join(f"v{index}" for index in link.arguments)
        if refuses := rule_name(f"refuses_{link.name}", given, rules):
            yield f"refused |= {refuses}({arguments})"
        if link.name == "cast" and given.kind == "f" and link.dtype.kind in "iu":
            limits = np.iinfo(link.dtype)
            yield f"outside = is_outside({arguments}, {float(limits.min)}, {float(limits.max + 1)})"
            yield "refused |= outside"
            arguments = f"type({arguments})(0) if outside else {arguments}"  # Converting it would be undefined.
        value = f"{rule_name(link.name, given, rules)}({arguments})"
        if link.dtype == np.float16:
            yield f"half = to_half(np.float32({value}))"
            yield f"v{len(dtypes)} = from_half(half)"
        else:
            yield f"v{len(dtypes)} = np.{link.dtype.name.replace('bool', 'bool_')}({value})"
        dtypes.append(link.dtype)
    yield f"{target} = " + ("half" if dtypes[-1] == np.float16 else f"v{len(dtypes) - 1}")


def _is_approximated(link: Link) -> bool:
    return f"{link.name}_float32" in transcendentals.RULES


def nanoseconds(link: Link) -> float:
    """Roughly what the op's arithmetic takes for one value."""
    divides = link.name.startswith(("div", "floordiv", "floormod", "sqrt", "rsqrt", "pow"))
    return link.dtype.itemsize / (6 if _is_approximated(link) else 16 if divides else 128)


@functools.cache
def kernel(
    inputs: tuple[tuple[np.dtype[Any], str], ...], links: tuple[Link, ...], streaming: bool, narrow: int
) -> Callable[..., bool]:
    """The loop for inputs of these dtypes and reaches. It returns whether an op refused a value.

    `narrow` is the width of short rows, or 0.
    """
    loads: dict[str, list[str]] = {reach: [] for reach in _PLACES}
    for index, (dtype, reach) in enumerate(inputs):
        load = f"a{index}[{_PLACES[reach]}]"
        loads[reach].append(f"v{index} = " + (f"from_half({load})" if dtype == np.float16 else load))
    dtypes = [dtype for dtype, _ in inputs]
    # Ordinary stores overlap with long arithmetic, which staging would prevent.
    streaming &= not narrow and not any(map(_is_approximated, links))
    target = "staged[place + i]" if streaming else f"out[{_PLACES[FULL]}]"
    source = (_NARROW_LOOP if narrow else _STREAMING_LOOP if streaming else _LOOP).format(
        width=narrow,
        parameters=", ".join(f"a{index}" for index in range(len(inputs))),
        single="; ".join(loads[SINGLE]),
        column="; ".join(loads[COLUMN]),
        body="; ".join([*loads[ROW], *loads[FULL], *statements(list(dtypes), links, target)]),
    )
    stored = [np.dtype(np.uint16) if dtype == np.float16 else dtype for dtype in (links[-1].dtype, *dtypes)]
    variant = hashlib.sha256(f"{source}{stored}".encode()).hexdigest()[:24]
    return compile_source(source, "chain", NAMES, variant, integers=3, output=stored[0], inputs=stored[1:])
