"""What the public namespaces list, and where they point for a name of TensorFlow's that is elsewhere."""

import sys
from types import ModuleType
from typing import Any

_MODELS = "models, losses and optimisers belong to PyTorch or Keras 3, for which nt.interop has adapters"
_HOMES = ("io", "math", "queue", "compat.v1")
_ADVICE = {
    "keras": "DenseFeatures is in nt.layers, and for a Keras model in nt.interop.keras; ImageDataGenerator is in "
    "nt.image; get_file and datasets are in nt.datasets. For models, import keras itself",
    "bitwise": "its functions are at the top level, such as nt.bitwise_and",
    "lookup": "use nt.feature_column.categorical_column_with_vocabulary_list, or nt.text.TokenTextEncoder",
    "saved_model": "save features with layer.save(path), and open them with nt.layers.DenseFeatures.load(path)",
    "vectorized_map": "use nt.map_fn, or Dataset.map, which vectorises by itself",
    **dict.fromkeys(["estimator", "losses", "metrics", "optimizers", "Module"], _MODELS),
}


def public_names(names: dict[str, Any]) -> list[str]:
    """An `__all__`, without which `help` leaves out all that a module re-exports."""

    def is_internal(value: Any) -> bool:
        return isinstance(value, ModuleType) or value is public_names or value is Any

    return sorted(name for name, value in names.items() if name[0] != "_" and not is_internal(value))


def advice_for(name: str) -> str:
    return f": {_ADVICE[name]}." if name in _ADVICE else ""


def _whereabouts(name: str) -> str:
    modules = {home: vars(sys.modules[own]) for home in _HOMES if (own := f"numtensor.{home}") in sys.modules}
    homes = [home for home, own in modules.items() if name in own.get("__all__", ()) or name in own.get("_RENAMED", ())]
    return f": use nt.{homes[0]}.{name}." if homes else advice_for(name)


def absent_name(name: str) -> object:
    raise AttributeError(f"module 'numtensor' has no attribute {name!r}{_whereabouts(name)}")


class _AbsentModules:
    """Asked last, about imports that would fail. `from numtensor import keras` drops the words of `absent_name`."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, name = fullname.partition(".")
        if package == "numtensor" and (advice := _whereabouts(name)):
            raise ModuleNotFoundError(f"numtensor has no {name!r}{advice}")


sys.meta_path.append(_AbsentModules)
