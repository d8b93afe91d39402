"""Pickling users' functions by value, so that a lambda can reach a worker."""

import io
from types import FunctionType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except NameError:  # cloudpickle evaluates annotations, which may name what only a type checker imports.
            if type(value) is not FunctionType:
                raise
            return super().reducer_override(_without_annotations(value))


def _without_annotations(given: FunctionType) -> FunctionType:
    twin = FunctionType(
        given.__code__, given.__globals__, given.__name__, given.__defaults__, given.__closure__, given.__kwdefaults__
    )
    twin.__dict__ = given.__dict__
    return twin


def pickled(value: Any) -> bytes:
    """For `pickle.loads`."""
    _Pickler(out := io.BytesIO()).dump(value)
    return out.getvalue()
