"""Importing the libraries that are optional."""

import importlib
from typing import Any


def required(module: str, user: str, extra: str) -> Any:
    """The module, or an error that names the feature and the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{user} needs {error.name or module}. Install numtensor's `{extra}` extra: pip install '.[{extra}]'."
        ) from error
