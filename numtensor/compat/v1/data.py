"""`numtensor.data`, with the iterators of graph mode."""

from numtensor.compat.iterators import (
    Iterator,
    get_output_shapes,
    get_output_types,
    make_initializable_iterator,
    make_one_shot_iterator,
)
from numtensor.data import (
    AUTOTUNE,
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    Dataset,
    DatasetSpec,
    FixedLengthRecordDataset,
    TextLineDataset,
    TFRecordDataset,
    experimental,
    read_csv,
    read_parquet,
)
from numtensor.namespaces import public_names

__all__ = public_names(globals())
