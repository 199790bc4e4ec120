"""Cases for operators whose indices or parameters have to be drawn together with their shapes."""

import math

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.testing.recipes.draft import Draft, recipe
from opwright.testing.recipes.layers import free_shape
from opwright.testing.recipes.values import fill


def _indices(draft: Draft, port: str, shape: list[int], bound: int, dtype: DType = DType.INT32) -> None:
    info = draft.tensor(port, shape, dtype)
    draft.arrays[port] = np.asarray(draft.numbers.integers(0, max(bound, 1), info.shape)).astype(info.dtype.numpy)


@recipe("gather")
def gather(draft: Draft) -> None:
    source = draft.tensor("input", free_shape(draft), draft.dtype())
    axis = draft.param("axis", draft.between(0, source.rank - 1))
    fill(draft)
    bound = source.shape[axis] if -source.rank <= axis < source.rank else 1
    _indices(draft, "indices", [draft.size(6) for _ in range(draft.between(1, 2))], bound)


@recipe("one_hot")
def one_hot(draft: Draft) -> None:
    shape = [draft.size(6) for _ in range(draft.between(1, 3))]
    draft.param("axis", draft.between(-1, len(shape)))
    _indices(draft, "indices", shape, draft.param("depth", draft.channels()))


@recipe("in_top_k")
def in_top_k(draft: Draft) -> None:
    scores = draft.tensor("predictions", [draft.size(), draft.channels()], DType.FLOAT32)
    rows, classes = (1, 1, *scores.shape)[-2:]
    draft.param("k", draft.between(1, classes))
    fill(draft, "predictions")
    _indices(draft, "targets", [rows], classes, DType.UINT32)


@recipe("select")
def select(draft: Draft) -> None:
    shaped = next((port for port in ("y", "condition") if draft.stated(port).shape is not None), "x")
    shape, dtype = free_shape(draft, shaped), draft.dtype("x")
    _indices(draft, "condition", shape, 2, DType.UINT8)
    for port in "xy":
        draft.tensor(port, shape, dtype)
        fill(draft, port)


@recipe("range")
def sequence(draft: Draft) -> None:
    start, step = draft.param("start", draft.between(-9, 9)), draft.param("step", draft.pick(1, 2, 3, -1, 0.5, -0.25))
    draft.param("end", start + step * draft.channels())


def _any_tensor(draft: Draft, rank: int | None = None) -> TensorInfo:
    shape, dtype = free_shape(draft), draft.dtype()
    if rank is not None:
        shape = ([draft.size(4) for _ in range(rank)] + shape)[len(shape) :]
    info = draft.tensor("input", shape, dtype, quantization=draft.quantization(dtype))
    fill(draft)
    return info


@recipe("permute")
def permute(draft: Draft) -> None:
    rank = _any_tensor(draft, len(draft.given["order"]) if draft.given.get("order") else None).rank
    draft.param("order", draft.random.sample(range(rank), rank))


@recipe("reshape")
def reshape(draft: Draft) -> None:
    wanted = draft.given.get("shape") or draft.stated_output.shape
    if wanted and draft.stated().shape is None:
        sizes = [size if size > 0 else draft.size() for size in wanted]
        draft.tensor("input", draft.random.sample(sizes, len(sizes)), draft.dtype())
    else:
        sizes = list(_any_tensor(draft).shape)
    draft.random.shuffle(sizes)
    cut = draft.between(1, len(sizes))
    draft.param("shape", wanted or [*sizes[cut:], math.prod(sizes[:cut])])


@recipe("reduce")
def reduce(draft: Draft) -> None:
    rank = _any_tensor(draft).rank
    draft.param("kind", draft.pick("sum", "mean", "min", "max", "sum_square"))
    draft.param("axes", sorted(draft.random.sample(range(rank), draft.between(min(rank, 1), rank))))
    draft.param("keep_dims", draft.chance(0.5))
