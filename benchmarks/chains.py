"""Chains of elementwise ops, written once for every library."""

from types import SimpleNamespace

import numpy as np
import scipy.special

from benchmarks import contestants

LIBRARIES = ["numtensor", "NumPy", "PyTorch", "TensorFlow", "XLA"]


def standardise(m, x):
    return m.clip((m.log1p(m.cast(x, m.float32)) - 7.5) / 1.25, -3.0, 3.0)


def polynomial(m, x):
    x = m.cast(x, m.float32) / 5000.0 - 1.0
    return ((x * 0.5 + 2.0) * x - 1.0) * x + 0.25


def gate(m, x):
    x = m.cast(x, m.float32) / 1000.0 - 5.0
    return m.where(x > 0.0, m.sigmoid(x) * x, m.tanh(x))


def float64(m, x):
    return m.exp(m.cast(x, m.float64) * -0.001) * 2.0 + 1.0


def by_column(m, x):
    means = m.constant(np.arange(20, dtype=np.float32))
    return (m.cast(m.reshape(x, (-1, 20)), m.float32) - means) / (means + 1.0)


def _spelling(module, **own):
    shared = ("exp", "tanh", "where", "reshape", "float32", "float64", "log1p", "sigmoid", "clip", "cast", "constant")
    return SimpleNamespace(**{name: own.get(name) or getattr(module, name) for name in shared})


def contestant(values, _columns, name, library):
    chain = globals()[name]
    if library == "NumPy":
        m = _spelling(np, sigmoid=scipy.special.expit, cast=np.ndarray.astype, constant=np.asarray)
    elif library == "PyTorch":
        import torch

        m = _spelling(torch, cast=torch.Tensor.to, constant=torch.tensor)
    else:
        tf, _ = contestants.numtensor() if library == "numtensor" else contestants.tensorflow()
        m = _spelling(tf, log1p=tf.math.log1p, clip=tf.clip_by_value)
    x = m.constant(values)

    def build():
        if library in ("NumPy", "PyTorch"):
            return lambda: chain(m, x)
        function = tf.function(lambda x: chain(m, x), jit_compile=library == "XLA")
        return lambda: function(x)

    return build
