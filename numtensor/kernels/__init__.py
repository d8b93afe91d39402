"""The only package that imports Numba. Its modules load on first use, so `import numtensor` stays quick."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "compiling",
    "driver",
    "id_steps",
    "input_steps",
    "output_steps",
    "python_strings",
    "rules",
    "shuffling",
    "vocabulary",
]

if TYPE_CHECKING:
    from numtensor.kernels import (
        compiling,
        driver,
        id_steps,
        input_steps,
        output_steps,
        python_strings,
        rules,
        shuffling,
        vocabulary,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
