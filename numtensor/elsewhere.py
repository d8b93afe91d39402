"""Where to find what TensorFlow has at its top level and numtensor does not."""

_MODELS = "models, losses and optimisers belong to PyTorch or Keras 3, for which nt.interop has adapters"
_GRAPH_MODE = """Session InteractiveSession placeholder placeholder_with_default global_variables_initializer
    group no_op get_default_graph reset_default_graph disable_eager_execution TextLineReader Operation"""
_QUEUES = "QueueBase FIFOQueue PaddingFIFOQueue RandomShuffleQueue"
_ADVICE = {
    "keras": "DenseFeatures is in nt.layers, and for a Keras model in nt.interop.keras; ImageDataGenerator is in "
    "nt.image; get_file and datasets are in nt.datasets. For models, import keras itself",
    "bitwise": "its functions are at the top level, such as nt.bitwise_and",
    "lookup": "use nt.feature_column.categorical_column_with_vocabulary_list, or nt.text.TokenTextEncoder",
    "saved_model": "save features with layer.save(path), and open them with nt.layers.DenseFeatures.load(path)",
    "vectorized_map": "use nt.map_fn, or Dataset.map, which vectorises by itself",
    **dict.fromkeys(["estimator", "losses", "metrics", "optimizers", "Module"], _MODELS),
    **{name: f"use nt.compat.v1.{name}" for name in _GRAPH_MODE.split()},
    **{name: f"use nt.queue.{name}" for name in _QUEUES.split()},
}


def absent_name(name: str) -> object:
    advice = f": {_ADVICE[name]}." if name in _ADVICE else ""
    raise AttributeError(f"module 'numtensor' has no attribute {name!r}{advice}")
