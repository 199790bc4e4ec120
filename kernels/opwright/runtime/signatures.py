"""Walks over the symbolic sizes in a node, or in the plain values from which one is made."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.recording import active_recording
from opwright.core.status import parse
from opwright.core.symbols import Symbol, affine, value_at
from opwright.core.tensor import Quantization, TensorInfo
from opwright.ops.contract.operator import Infos, Node, Operator

Value = TypeVar("Value")


def signature(value: Any, of_symbol: Callable[[Symbol], Hashable] = affine) -> Any:
    """A key that is equal only for values that mean the same. Unlike hashing the value, it assumes nothing of sizes."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if kind is Symbol:
        return Symbol, of_symbol(value)
    if kind is TensorInfo:
        return signature(value.shape, of_symbol), value.dtype, value.layout, value.quantization
    if isinstance(value, tuple | list):
        return tuple([item if type(item) is int else signature(item, of_symbol) for item in value])
    if isinstance(value, dict):
        return dict, *[(name, signature(item, of_symbol)) for name, item in value.items()]
    if isinstance(value, Quantization | Operator):
        return value
    if isinstance(value, BaseModel | Node):
        return kind, signature(vars(value), of_symbol)
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else (kind, repr(value))


def has_symbols(value: Any) -> bool:
    found: list[Symbol] = []
    if len(active_recording.get().terms) > 1:
        signature(value, found.append)
    return bool(found)


@lru_cache(maxsize=1024)
def _plain_info(shape: tuple[int, ...], dtype: DType, layout: Layout | None) -> TensorInfo:
    return parse(TensorInfo, {"shape": shape, "dtype": dtype, "layout": layout}, "inputs")


def with_shape(info: TensorInfo, shape: tuple[int, ...]) -> TensorInfo:
    """For plain sizes. A decoder has dozens of tensors with each new shape, so they share one description."""
    return info.replace(shape=shape) if info.quantization else _plain_info(shape, info.dtype, info.layout)


def info_at(info: TensorInfo, terms: Sequence[int]) -> TensorInfo:
    """What a description with symbolic sizes is when the terms have these values."""
    return with_shape(info, tuple([value_at(size, terms) for size in info.shape]))


def infos_at(infos: Infos, terms: Sequence[int]) -> Infos:
    """The layers of a decoder share one description of their caches, which is worked out once."""
    distinct = {id(info): info for info in infos.values()}
    plain = {key: info_at(info, terms) for key, info in distinct.items()}
    return {name: plain[id(info)] for name, info in infos.items()}


def with_sizes(value: Value, size_of: Callable[[Symbol], int]) -> Value:
    """A copy in which each symbol is replaced."""
    given: Any = value
    kind = type(given)
    if kind is Symbol:
        given = size_of(given)
    elif kind is tuple:
        given = tuple([with_sizes(item, size_of) for item in given])
    elif kind is dict:
        given = {name: with_sizes(item, size_of) for name, item in given.items()}
    elif kind is TensorInfo:
        given = given.replace(shape=with_sizes(given.shape, size_of))
    elif isinstance(given, Node):
        given = replace(given, **with_sizes(vars(given), size_of))
    elif isinstance(given, BaseModel) and kind is not Quantization:
        given = given.model_copy(update=with_sizes(vars(given), size_of))
    return given  # type: ignore[no-any-return]
