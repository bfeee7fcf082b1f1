"""The `dense_mapper` stage."""

from .mapper import DenseMapper

__all__ = ["DenseMapper"]
