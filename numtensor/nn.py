"""The part of TensorFlow's `nn` namespace that prepares data. Models belong to PyTorch and Keras."""

from numtensor.ops import l2_normalize, log_softmax, moments, relu, sigmoid, softmax, softplus, tanh, top_k

__all__ = ["l2_normalize", "log_softmax", "moments", "relu", "sigmoid", "softmax", "softplus", "tanh", "top_k"]
