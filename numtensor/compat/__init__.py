"""The interfaces of earlier versions of TensorFlow."""

from numtensor.compat import v1

__all__ = ["v1"]
