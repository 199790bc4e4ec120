"""Sequences of tensors, and optional values. Both exist only inside a model."""

from itertools import accumulate, pairwise

from opwright.core.dtypes import DType
from opwright.graph.sequences import TensorSequence
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, Subgraph, axis_of, require
from opwright.importers.onnx.registry import ANY, FLAG, NO_EFFECT, translates
from opwright.importers.onnx.tensors import DTYPES

_MOST_PARTS = 4096


class _Absent(TensorSequence):
    """An optional value that holds nothing. One that holds something is that thing itself."""


def _sequence(node: NodeContext) -> TensorSequence:
    value = node.value(0)
    require(type(value) is TensorSequence, "its input 0 must be a sequence")
    assert isinstance(value, TensorSequence)
    return value


def _sequence_of(dtype: DType, tensors: list[Tensor]) -> TensorSequence:
    require(all(tensor.dtype is dtype for tensor in tensors), f"every tensor of the sequence must be {dtype}")
    return TensorSequence.of(dtype, tensors)


def _position(node: NodeContext, index: int, default: int, most: int) -> int:
    length = _sequence(node).length()
    position: int = node.number(index, default)
    require(-length <= position <= most, f"position {position} is outside a sequence of {length} tensors")
    return position + length if position < 0 else position


@translates("SequenceEmpty", dtype=ANY)
def sequence_empty(node: NodeContext) -> Tensor:
    return TensorSequence.of(DTYPES.get(node.get("dtype"), DType.FLOAT32))


@translates("SequenceConstruct")
def sequence_construct(node: NodeContext) -> Tensor:
    return _sequence_of(node[0].dtype, node.all())


@translates("SequenceLength")
def sequence_length(node: NodeContext) -> Tensor:
    return node.constant(_sequence(node).length(), DType.INT64)


@translates("SequenceAt")
def sequence_at(node: NodeContext) -> Tensor:
    sequence = _sequence(node)
    return sequence.item(node.builder, _position(node, 1, 0, sequence.length() - 1))


@translates("SequenceInsert")
def sequence_insert(node: NodeContext) -> Tensor:
    sequence = _sequence(node)
    require(node[1].dtype is sequence.dtype, f"the tensor is {node[1].dtype}, but the sequence holds {sequence.dtype}")
    if node.optional(2) is None:
        return sequence.appended(node[1])
    tensors = sequence.items(node.builder)
    tensors.insert(_position(node, 2, 0, len(tensors)), node[1])
    return TensorSequence.of(sequence.dtype, tensors)


@translates("SequenceErase")
def sequence_erase(node: NodeContext) -> Tensor:
    tensors = _sequence(node).items(node.builder)
    del tensors[_position(node, 1, -1, len(tensors) - 1)]
    return TensorSequence.of(_sequence(node).dtype, tensors)


@translates("SplitToSequence", axis=ANY, keepdims=FLAG)
def split_to_sequence(node: NodeContext) -> Tensor:
    source, split = node[0], node.optional(1)
    axis = axis_of(node.get("axis"), source.rank)
    size, sizes = source.shape[axis], node.ints(1) if split else [1]
    assert sizes is not None
    # The standard ignores keepdims beside any split, but PyTorch's unbind relies on it beside a single 1.
    squeezes = not node.flag("keepdims") and sizes == [1] and not (split and split.rank)
    if not (split and split.rank):
        require(sizes[0] > 0, f"split must be positive, not {sizes[0]}")
        require(size <= _MOST_PARTS * sizes[0], f"there would be more than {_MOST_PARTS} parts")
        sizes = [min(sizes[0], size - start) for start in range(0, size, sizes[0])]
    require(sum(sizes) == size and min(sizes, default=0) >= 0, f"the parts {sizes[:16]} do not add up to {size}")
    parts = [node.slice(source, axis, *ends) for ends in pairwise([0, *accumulate(sizes)])]
    if squeezes:
        parts = [node.reshape(part, source.shape[:axis] + source.shape[axis + 1 :]) for part in parts]
    return TensorSequence.of(source.dtype, parts)


@translates("ConcatFromSequence", axis=ANY, new_axis=FLAG)
def concat_from_sequence(node: NodeContext) -> Tensor:
    tensors = _sequence(node).items(node.builder)
    require(tensors, "the sequence is empty")
    return (node.stack if node.flag("new_axis") else node.concat)(tensors, node.get("axis"))


@translates("SequenceMap", body=ANY)
def sequence_map(node: NodeContext) -> list[Tensor]:
    body: Subgraph = node.get("body")
    length, values = _sequence(node).length(), [node.value(index) for index in range(len(node.inputs))]
    columns = [it.items(node.builder) if isinstance(it, TensorSequence) else [it] * length for it in values]
    require(all(len(column) == length for column in columns), "its sequences differ in length")
    results = [body.translate(node.builder, node.outer, arguments) for arguments in zip(*columns)]
    dtypes = [it.dtype for it in (results[0] if results else body.declared)]
    return [_sequence_of(dtype, [result[index] for result in results]) for index, dtype in enumerate(dtypes)]


@translates("Optional", type=NO_EFFECT)
def optional(node: NodeContext) -> Tensor:
    return node.value(0) if any(node.inputs) else _Absent.of(DType.FLOAT32)


@translates("OptionalHasElement")
def optional_has_element(node: NodeContext) -> Tensor:
    return node.constant(any(node.inputs) and not isinstance(node.value(0), _Absent), DType.BOOL)


@translates("OptionalGetElement")
def optional_get_element(node: NodeContext) -> Tensor:
    require(not isinstance(node.value(0), _Absent), "the optional value is empty")
    return node.value(0)
