"""Einsum, as diagonals, sums and matrix products."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from opwright.core.schema import quote
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require
from opwright.importers.onnx.registry import ANY, translates

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_ELLIPSIS = "01234567"
"""The labels of the axes that an ellipsis stands for. The last ones are used, as broadcasting aligns them."""


class _Operand(NamedTuple):
    tensor: Tensor
    labels: str

    def size(self, label: str) -> int:
        return self.tensor.shape[self.labels.index(label)]


def _ellipsis(count: int) -> str:
    return _ELLIPSIS[len(_ELLIPSIS) - count :]


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Operand], str]:
    """The operands with a label for each axis, and the labels of the output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(tensors), f"the equation has {len(terms)} terms for {len(tensors)} inputs")
    for term in (*terms, output):
        require(len(term) < 64 and re.fullmatch(_TERM, term), f"the equation's term {quote(term)} is malformed")
    operands, widest = [], 0
    for term, tensor in zip(terms, tensors):
        spare = tensor.rank - len(term.replace("...", ""))
        fits = spare == 0 or (spare > 0 and "..." in term)
        require(fits, f"the term {quote(term)} does not fit an input of shape {list(tensor.shape)}")
        operands.append(_Operand(tensor, term.replace("...", _ellipsis(spare))))
        widest = max(widest, spare)
    if not arrow:
        output = "..." + "".join(sorted(it for it, count in Counter(left).items() if count == 1 and it.isalpha()))
    output = output.replace("...", _ellipsis(widest))
    known = {label for operand in operands for label in operand.labels}
    require(len(set(output)) == len(output) and known >= set(output), "the output's labels are repeated or unknown")
    return operands, output


def _arranged(node: NodeContext, operand: _Operand, *groups: Sequence[str]) -> Tensor:
    """With one axis for each group of labels."""
    order = [operand.labels.index(label) for group in groups for label in group if label in operand.labels]
    shape = [math.prod(operand.size(label) for label in group if label in operand.labels) for group in groups]
    return node.reshape(node.permute(operand.tensor, order), shape)


def _diagonals(node: NodeContext, operand: _Operand) -> _Operand:
    tensor, labels = operand
    for label, count in Counter(operand.labels).items():
        if count == 1:
            continue
        same = [axis for axis, it in enumerate(labels) if it == label]
        others, size = [axis for axis, it in enumerate(labels) if it != label], tensor.shape[same[0]]
        require(all(tensor.shape[axis] == size for axis in same), f"the axes that are labelled {label} differ in size")
        flat = node.reshape(node.permute(tensor, others + same), [*(tensor.shape[it] for it in others), size**count])
        cut = {"starts": [0], "ends": [size**count], "axes": [-1], "steps": [sum(size**it for it in range(count))]}
        tensor, labels = node.op("slice", cut, input=flat), labels.replace(label, "") + label
    return _Operand(tensor, labels)


def _summed(node: NodeContext, operand: _Operand, kept: Collection[str]) -> _Operand:
    if not (axes := [axis for axis, label in enumerate(operand.labels) if label not in kept]):
        return operand
    total = node.op("reduce", {"kind": "sum", "axes": axes, "keep_dims": False}, input=operand.tensor)
    return _Operand(total, "".join(label for label in operand.labels if label in kept))


def _product(node: NodeContext, a: _Operand, b: _Operand, later: Collection[str]) -> _Operand:
    """Sums over every label that nothing `later` needs."""
    shared = {label for label in a.labels if label in b.labels}
    for label in sorted(shared):
        sizes = (a.size(label), b.size(label))
        require(sizes[0] == sizes[1] or 1 in sizes, f"the label {label} stands for sizes {sizes[0]} and {sizes[1]}")
    # An axis of size 1 that is broadcast might as well be missing.
    unequal = {label for label in shared if a.size(label) != b.size(label)}
    a, b = (_summed(node, it, {n for n in it.labels if n not in unequal or it.size(n) != 1}) for it in (a, b))
    a, b = (_summed(node, it, {*later, *(shared - unequal)}) for it in (a, b))
    batch = [label for label in a.labels if label in b.labels and label in later]
    inner = [label for label in a.labels if label in b.labels and label not in later]
    rows, columns = ([label for label in it.labels if label not in other.labels] for it, other in ((a, b), (b, a)))
    outer = [batch] if batch else []
    left, right = _arranged(node, a, *outer, rows, inner), _arranged(node, b, *outer, inner, columns)
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    product = node.op("matmul" if inner else "mul", a=left, b=right)
    return _Operand(node.reshape(product, shape), "".join(batch + rows + columns))


@translates("Einsum", equation=ANY)
def einsum(node: NodeContext) -> Tensor:
    operands, output = _parse(node.get("equation"), node.all())
    uses = Counter(output + "".join(operand.labels for operand in operands[1:]))
    result = _diagonals(node, operands[0])
    for operand in operands[1:]:
        uses -= Counter(operand.labels)
        result = _product(node, result, _diagonals(node, operand), uses)
    return _arranged(node, _summed(node, result, output), *output)
