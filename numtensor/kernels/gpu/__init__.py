"""The CUDA back end. Only `array` loads with numtensor; the rest, and Numba's CUDA target, load with the first GPU."""

from typing import TYPE_CHECKING

from numtensor.kernels import lazy_modules

__all__ = [
    "elementwise",
    "exchange",
    "folding",
    "moving",
    "numpy_api",
    "products",
    "program",
    "runtime",
    "segments",
    "sequences",
]

if TYPE_CHECKING:
    from numtensor.kernels.gpu import (
        elementwise,
        exchange,
        folding,
        moving,
        numpy_api,
        products,
        program,
        runtime,
        segments,
        sequences,
    )
else:
    __getattr__ = lazy_modules(__name__, __all__)
