"""The protobuf classes of `train.Example`, built on first use. A pool of their own lets TensorFlow be loaded too."""

import functools
from typing import Any

from numtensor.extras import required

NAMES = ("BytesList", "FloatList", "Int64List", "Feature", "Features", "Example")
_SCHEMA = """
name: "numtensor_example.proto" package: "tensorflow" syntax: "proto3"
message_type { name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "FloatList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
    name: "Feature" oneof_decl { name: "kind" }
    field { name: "bytes_list" number: 1 type_name: "BytesList" oneof_index: 0 }
    field { name: "float_list" number: 2 type_name: "FloatList" oneof_index: 0 }
    field { name: "int64_list" number: 3 type_name: "Int64List" oneof_index: 0 }
}
message_type {
    name: "Features" field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
    nested_type {
        name: "FeatureEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Feature" }
    }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


@functools.cache
def classes() -> dict[str, Any]:
    descriptors, factory, text_format = (
        required(f"google.protobuf.{name}", "train.Example", "tfrecord")
        for name in ("descriptor_pb2", "message_factory", "text_format")
    )
    made = factory.GetMessages([text_format.Parse(_SCHEMA, descriptors.FileDescriptorProto())])
    return {name: made[f"tensorflow.{name}"] for name in NAMES}
