"""TensorFlow's data preparation without TensorFlow: tensors, datasets and feature columns on Numba kernels."""

from numtensor import (
    compat,
    config,
    data,
    datasets,
    errors,
    feature_column,
    image,
    interop,
    io,
    layers,
    linalg,
    math,
    nn,
    queue,
    ragged,
    random,
    sparse,
    strings,
    text,
    train,
)
from numtensor.compat.graphs import Graph, executing_eagerly
from numtensor.namespaces import absent_name as __getattr__
from numtensor.namespaces import public_names
from numtensor.ops.arithmetic import *
from numtensor.ops.callbacks import *
from numtensor.ops.casting import *
from numtensor.ops.control import *
from numtensor.ops.creation import *
from numtensor.ops.indexing import *
from numtensor.ops.joining import *
from numtensor.ops.linear import *
from numtensor.ops.logic import *
from numtensor.ops.number_text import as_string
from numtensor.ops.ordering import *
from numtensor.ops.reductions import *
from numtensor.ops.shapes import *
from numtensor.ops.statistics import *
from numtensor.ops.transfers import from_dlpack
from numtensor.tensor import dtypes
from numtensor.tensor.convert import constant, convert_to_tensor
from numtensor.tensor.devices import device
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
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.spec import RaggedTensorSpec, SparseTensorSpec, TensorSpec
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable
from numtensor.tracing.function import function
from numtensor.tracing.tape import GradientTape

__version__ = "0.1.0"

__all__ = public_names(globals())
