"""Each public name has a docstring, and each of TensorFlow's names that moved says where it is."""

import importlib
import inspect
import operator
import pydoc
import re

import pytest

import numtensor as nt
from numtensor.namespaces import _ADVICE

NAMESPACES = """ compat.v1 compat.v1.data compat.v1.train config data data.experimental datasets datasets.mnist errors
    feature_column image interop.dask interop.keras interop.sklearn interop.torch io layers linalg math nn queue ragged
    random sparse strings text train"""
MOVED = "Session FIFOQueue tables_initializer random_uniform parse_single_example compat.v1.keras".split()
MODULES = [nt, *(importlib.import_module(f"numtensor.{name}") for name in NAMESPACES.split())]


def is_ours(value):
    return getattr(value.fget if isinstance(value, property) else value, "__module__", "").startswith("numtensor")


def public(module):
    for name in getattr(module, "__all__", None) or dir(module):
        value = getattr(module, name)
        imported = "interop" in module.__name__ and getattr(value, "__module__", None) != module.__name__
        if name[0] != "_" and callable(value) and is_ours(value) and not imported:
            yield name, value
            members = inspect.getmembers(value) if inspect.isclass(value) else ()
            for own, member in members:
                if own[0] != "_" and (callable(member) or isinstance(member, property)) and is_ours(member):
                    yield f"{name}.{own}", member


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    assert module.__doc__
    assert [name for name, value in public(module) if not inspect.getdoc(value)] == []


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_annotations_can_be_evaluated(module):
    """`inspect.signature` evaluates them, and Keras, scikit-learn and notebooks call it."""
    for name, value in public(module):
        if inspect.isfunction(value):
            assert inspect.signature(value) is not None, name


@pytest.mark.parametrize("name", [*_ADVICE, *MOVED, *(f"train.{name}" for name in nt.train._IN_GRAPH_MODE)])
def test_a_moved_name_points_to_names_that_exist(name):
    with pytest.raises(AttributeError) as caught:
        operator.attrgetter(name)(nt)
    places = re.findall(r"\bnt\.([\w.]*\w)", str(caught.value))
    assert places and all(operator.attrgetter(place)(nt) for place in places)


def test_help_lists_what_a_namespace_takes_from_elsewhere():
    assert "regex_replace(" in pydoc.plain(pydoc.render_doc(nt.strings))
    assert {"cast", "float32", "Tensor"} <= set(nt.__all__) and "public_names" not in nt.__all__


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("from numtensor import keras", "nt.interop.keras"),
        ("from numtensor.keras import layers", "nt.layers"),
        ("import numtensor.keras.layers", "nt.layers"),
        ("from numtensor import Session", "nt.compat.v1.Session"),
        ("from numtensor import nothing", "cannot import name 'nothing'"),
    ],
)
def test_importing_a_moved_name_says_where_it_is(statement, place):
    with pytest.raises(ImportError, match=place):
        exec(statement, {})
