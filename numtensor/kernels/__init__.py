"""The only package that imports Numba. Its modules load on first use, so `import numtensor` stays quick."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "binding",
    "calendar",
    "chains",
    "compiling",
    "csv_cells",
    "driver",
    "examples",
    "folding",
    "framing",
    "gathering",
    "id_steps",
    "input_steps",
    "numerals",
    "output_steps",
    "python_objects",
    "resampling",
    "rules",
    "sampling",
    "shuffling",
    "statistics",
    "text",
    "vocabulary",
]


def lazy_modules(package: str, names: list[str]) -> Callable[[str], ModuleType]:
    """A package's `__getattr__`, which imports these modules of it when they are first used."""

    def load(name: str) -> ModuleType:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load


if TYPE_CHECKING:
    from numtensor.kernels import (
        binding,
        calendar,
        chains,
        compiling,
        csv_cells,
        driver,
        examples,
        folding,
        framing,
        gathering,
        id_steps,
        input_steps,
        numerals,
        output_steps,
        python_objects,
        resampling,
        rules,
        sampling,
        shuffling,
        statistics,
        text,
        vocabulary,
    )
else:
    __getattr__ = lazy_modules(__name__, __all__)
