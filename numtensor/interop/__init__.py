"""Adapters for scikit-learn, PyTorch, Keras 3 and Dask. Each imports its library when it is first used."""

from numtensor.kernels import lazy_modules

__getattr__ = lazy_modules(__name__, ["dask", "keras", "sklearn", "torch"])
