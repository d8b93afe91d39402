"""Tensors as storage, their dtypes and shapes, and conversion from Python, NumPy, pandas, Polars and Arrow."""
