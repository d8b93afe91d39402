"""Importing the libraries that are optional."""

import importlib
from typing import Any

_DISTRIBUTIONS = {"google": "protobuf", "PIL": "Pillow", "sklearn": "scikit-learn"}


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
