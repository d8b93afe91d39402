"""Importing the libraries that are optional, and living beside them."""

import importlib
import sys
from typing import Any

_DISTRIBUTIONS = {"google": "protobuf", "PIL": "Pillow", "sklearn": "scikit-learn"}
_UNCOMPILED: dict[Any, Any] = {}


def required(module: str, user: str, extra: str) -> Any:
    """The module, or an error that names the feature and the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        absent = (error.name or module).partition(".")[0]
        raise ImportError(
            f"{user} needs {_DISTRIBUTIONS.get(absent, absent)}. "
            f"Install numtensor's `{extra}` extra: pip install '.[{extra}]'."
        ) from error


def uncompiled(function: Any) -> Any:
    """Kernels are given bare addresses, and crash if `torch.compile` rewrites the code that calls them."""
    if function not in _UNCOMPILED and "torch._dynamo" in sys.modules:  # Without that module nothing is compiled.
        _UNCOMPILED[function] = sys.modules["torch"].compiler.disable(function)
    return _UNCOMPILED.get(function, function)
