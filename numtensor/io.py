"""Reading and decoding files, under TensorFlow's names."""

from numtensor.codecs.csv_tensors import decode_csv
from numtensor.codecs.examples import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    parse_example,
    parse_single_example,
)
from numtensor.codecs.files import read_file
from numtensor.codecs.images import *
from numtensor.codecs.records import TFRecordOptions, TFRecordWriter, decode_raw
from numtensor.namespaces import public_names

__all__ = public_names(globals())
