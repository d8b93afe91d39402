"""The only package that imports Numba. Its modules load on first use, so `import numtensor` stays quick."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "chains",
    "compiling",
    "driver",
    "folding",
    "gathering",
    "id_steps",
    "input_steps",
    "output_steps",
    "python_strings",
    "rules",
    "sampling",
    "shuffling",
    "text",
    "vocabulary",
]

if TYPE_CHECKING:
    from numtensor.kernels import (
        chains,
        compiling,
        driver,
        folding,
        gathering,
        id_steps,
        input_steps,
        output_steps,
        python_strings,
        rules,
        sampling,
        shuffling,
        text,
        vocabulary,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
