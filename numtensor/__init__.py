"""TensorFlow's data preparation without TensorFlow: tensors, datasets and feature columns on Numba kernels."""

from numtensor import config, data, errors, feature_column, layers, math, ragged
from numtensor.math import (
    abs,
    add,
    divide,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    subtract,
)
from numtensor.ops.casting import cast
from numtensor.tensor import dtypes
from numtensor.tensor.convert import constant, convert_to_tensor
from numtensor.tensor.dtypes import (
    DType,
    as_dtype,
    bool,
    double,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.spec import RaggedTensorSpec, SparseTensorSpec, TensorSpec
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable

__version__ = "0.1.0"

__all__ = [
    "DType",
    "RaggedTensor",
    "RaggedTensorSpec",
    "SparseTensor",
    "SparseTensorSpec",
    "Tensor",
    "TensorShape",
    "TensorSpec",
    "Variable",
    "abs",
    "add",
    "as_dtype",
    "bool",
    "cast",
    "config",
    "constant",
    "convert_to_tensor",
    "data",
    "divide",
    "double",
    "dtypes",
    "equal",
    "errors",
    "feature_column",
    "float16",
    "float32",
    "float64",
    "greater",
    "greater_equal",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "layers",
    "less",
    "less_equal",
    "math",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "pow",
    "ragged",
    "string",
    "subtract",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
