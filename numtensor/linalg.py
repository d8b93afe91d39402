"""The products and norms of TensorFlow's `linalg` namespace."""

from numtensor.ops import eye, l2_normalize, matmul, matvec, norm, tensordot

__all__ = ["eye", "l2_normalize", "matmul", "matvec", "norm", "tensordot"]
