"""The pass that finds attention which an exporter has written as two products round a softmax.

For finite tensors the results stay as they are, up to rounding. A NaN in a key that a mask hides no longer spreads.
"""

import math
from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.builder import Operation
from opwright.graph.passes.data_movement import permuted
from opwright.graph.passes.rewriter import Rewriter, is_plain
from opwright.graph.tensor import Tensor
from opwright.ops.linear.scaled import is_scaled

_DTYPES = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
# A score this low hides its key as -inf does, unless the whole row has it.
_HIDING_SCORE = -1e30
# Beyond these, scaling at another step could overflow or vanish.
_LEAST_SCALE, _MOST_SCALE = 2.0**-20, 2.0**20


class _Match:
    """Walks back from the second product, and gathers attention's parameters on the way."""

    def __init__(self, rewriter: Rewriter, last: Operation) -> None:
        self.rewriter, self.passed = rewriter, [last]
        self.params: dict[str, Any] = {"scale": 1.0, "masked_rows": "nan"}
        self.mask: Tensor | None = None
        self.mask_hides = False
        """Whether the mask is true for the keys to hide."""

    def _peek(self, tensor: Tensor, *operators: str) -> Operation | None:
        operation = self.rewriter.sole_producer(tensor, *operators)
        return operation if operation and is_plain(operation) else None

    def take(self, tensor: Tensor, *operators: str) -> Operation | None:
        if operation := self._peek(tensor, *operators):
            self.passed.append(operation)
        return operation

    def unscaled(self, tensor: Tensor) -> tuple[Tensor, float]:
        """A tensor as another times a number."""
        if operation := self._peek(tensor, "mul", "div"):
            for ours, other in ("ab", "ba") if operation.name == "mul" else ("ab",):
                source, number = operation.inputs[ours], self.rewriter.scalar(operation.inputs[other])
                if number and _LEAST_SCALE < abs(number) < _MOST_SCALE and source.shape == tensor.shape:
                    self.passed.append(operation)
                    return source, number if operation.name == "mul" else 1 / number
        return tensor, 1.0

    def scaled(self, tensor: Tensor) -> Tensor:
        source, factor = self.unscaled(tensor)
        self.params["scale"] *= factor
        return source

    def softmax(self, weights: Tensor) -> Operation | None:
        """PyTorch's exporter follows it with where(isnan(x), 0, x), which gives zeros for a row without a key."""
        if not (guard := self._peek(weights, "select")):
            return self.take(weights, "softmax")
        source, test = guard.inputs["y"], self.rewriter.sole_producer(guard.inputs["condition"], "is_nan")
        softmax = self.rewriter.producer(source)
        if not (test and test.inputs["input"].key == source.key and self.rewriter.scalar(guard.inputs["x"]) == 0):
            return None
        if not (softmax and softmax.name == "softmax" and is_plain(softmax) and self.rewriter.readers(source) == 2):
            return None
        self.passed += [guard, test, softmax]
        self.params["masked_rows"] = "zero"
        return softmax

    def unmasked(self, scores: Tensor) -> Tensor:
        if (addition := self._peek(scores, "add")) and (found := self._added_mask(addition)):
            self.passed.append(addition)
            return found
        if (select := self._peek(scores, "select")) and (found := self._selecting_mask(select)):
            self.passed.append(select)
            return found
        return scores

    def _added_mask(self, addition: Operation) -> Tensor | None:
        for ours, other in ("ab", "ba"):
            source = addition.inputs[ours]
            if source.shape == addition.output.shape and self._peek(source, "matmul", "mul", "div"):
                self.mask = addition.inputs[other]
                return source
        return None

    def _selecting_mask(self, select: Operation) -> Tensor | None:
        condition = select.inputs["condition"]
        for ours, other in (
            ("xy", "yx") if condition.dtype is DType.BOOL and not select.params.vector_picks_rows else ()
        ):
            source, fill = select.inputs[ours], self.rewriter.scalar(select.inputs[other])
            if fill is not None and fill <= _HIDING_SCORE and source.shape == select.output.shape:
                self.mask, self.mask_hides = condition, ours == "y"
                if fill > -math.inf:
                    self.params["masked_rows"] = "uniform"
                return source
        return None

    def products(self, scores: Tensor) -> Operation | None:
        """Through a scale, or through cap * tanh(x / cap) and a scale."""
        source, factor = self.unscaled(scores)
        if factor > 0 and (tanh := self.take(source, "tanh")):
            self.params["softcap"] = factor
            source = self.scaled(tanh.inputs["input"])
        self.params["scale"] *= factor
        return self.take(self.scaled(source), "matmul")


def _with_tokens_in_rows(rewriter: Rewriter, tensor: Tensor, is_transposed: bool) -> Tensor:
    rank = tensor.rank
    return permuted(rewriter, tensor, (*range(rank - 2), rank - 1, rank - 2)) if is_transposed else tensor


def _unrepeated(rewriter: Rewriter, tensor: Tensor) -> Tensor:
    """Grouped heads are exported as [batch, key heads, 1, tokens, depth], expanded, and then merged."""
    merge = rewriter.producer(tensor)
    expand = merge and merge.node.operator.is_view and rewriter.producer(merge.inputs["input"])
    if not expand or expand.name != "expand" or tensor.rank != 4:
        return tensor
    source, (batch, _, *inner) = expand.inputs["input"], tensor.shape
    if source.rank != 5 or source.shape != (batch, source.shape[1], 1, *inner):
        return tensor
    if expand.output.shape != (batch, source.shape[1], expand.output.shape[2], *inner):
        return tensor
    return rewriter.builder.reshape(source, (batch, source.shape[1], *inner))


def _emit(match: _Match, first: Operation, last: Operation) -> Tensor | None:
    rewriter, builder = match.rewriter, match.rewriter.builder
    query = _with_tokens_in_rows(rewriter, match.scaled(first.inputs["a"]), first.params.transpose_a)
    key = _with_tokens_in_rows(rewriter, match.scaled(first.inputs["b"]), not first.params.transpose_b)
    value = _with_tokens_in_rows(rewriter, last.inputs["b"], last.params.transpose_b)
    grouped = [_unrepeated(rewriter, tensor) for tensor in (key, value)]
    key, value = grouped if grouped[0].shape[:-1] == grouped[1].shape[:-1] else (key, value)
    rewriter.absorb(*match.passed)
    operands = {"query": query, "key": key, "value": value}
    operands = {port: builder.reshape(it, (1,) * (4 - it.rank) + it.shape) for port, it in operands.items()}
    mask = builder.op("logical_not", input=match.mask) if match.mask_hides else match.mask
    return builder.reshape(
        builder.emit("attention", match.params, {**operands, "mask": mask})["output"], last.output.shape
    )


def _is_bare_product(operation: Operation) -> bool:
    operands = operation.inputs.values()
    fits = all(it.dtype is operation.output.dtype and 2 <= it.rank <= 4 and it.info.size for it in operands)
    return fits and len(operands) == 2 and operation.output.dtype in _DTYPES and not is_scaled(operation.node)


def recognise_attention(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """softmax(query @ key.T, scaled, capped and masked) @ value, where nobody else reads the steps between."""
    if operation.name != "matmul" or not (is_plain(operation) and _is_bare_product(operation)):
        return None
    match = _Match(rewriter, operation)
    softmax = None if operation.params.transpose_a else match.softmax(operation.inputs["a"])
    if not softmax or softmax.params.axis != softmax.output.rank - 1 or softmax.params.beta != 1:
        return None
    first = match.products(match.unmasked(softmax.inputs["input"]))
    if not (first and _is_bare_product(first)):
        return None
    # Attention broadcasts only the keys' heads, and the registry refuses any other difference.
    if not first.inputs["a"].shape[:-2] == first.output.shape[:-2] == operation.output.shape[:-2]:
        return None
    return _emit(match, first, operation)
