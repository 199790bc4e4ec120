"""Which tensor of a second model stands for each tensor of the first, through quantisation and fusion."""

import difflib
import re
from collections import defaultdict

from opwright.graph.form import GraphNode
from opwright.testing.comparing.reference_run import ReferenceRun

# What ONNX Runtime's, TensorFlow's and other quantisers put after a tensor's name.
_SUFFIX = re.compile(r"(_(De)?QuantizeLinear(_Input|_Output)?(_\d+)?|_(de)?quantized|_u?int(8|16)|:0)+$", re.IGNORECASE)
_QUANTIZE, _DEQUANTIZE = ("quantizelinear", "quantize"), ("dequantizelinear", "dequantize")
_CLAMPS = ("relu", "relu6", "clip")


def plain_name(name: str) -> str:
    """TFLite joins the names of fused operators with semicolons, the last one's first."""
    return _SUFFIX.sub("", name.partition(";")[0])


class _Neighbours:
    def __init__(self, run: ReferenceRun) -> None:
        self._run, self._producers = run, {name: node for node in run.graph.nodes for name in node.outputs}
        self._readers: dict[str, list[GraphNode]] = defaultdict(list)
        for node in run.graph.nodes:
            for name in node.inputs:
                self._readers[name].append(node)

    def clamped(self, name: str) -> str | None:
        """The output of a ReLU that is the tensor's only reader."""
        readers = self._readers[name]
        return readers[0].outputs[0] if len(readers) == 1 and readers[0].operator.lower() in _CLAMPS else None

    def stored(self, name: str) -> str:
        """The quantised tensor that a float one is made into, or was made from."""
        readers, producer = self._readers[name], self._producers.get(name)
        found = name
        if readers and all(it.operator.lower() in _QUANTIZE and it.inputs[0] == name for it in readers):
            found = readers[0].outputs[0]
        elif producer and producer.operator.lower() in _DEQUANTIZE:
            found = producer.inputs[0]
        usable = found in self._run.tensors and not self._run.tensors[found].is_constant
        return found if usable and self._run.info_as_read(found).quantization else name


def _comparable(run: ReferenceRun) -> list[str]:
    return [it for it in run.activations if run.tensors[it].dtype.is_float or run.info_as_read(it).quantization]


def match_tensors(first: ReferenceRun, second: ReferenceRun) -> tuple[dict[str, str], bool]:
    """The second's name for each of the first's, in the first's order; and whether the names told."""
    ours, theirs = _comparable(first), _comparable(second)
    pairs = _by_name(first, second, ours, theirs)
    inner = pairs.keys() - {*first.graph.inputs, *first.graph.outputs}
    if not inner:
        pairs = _by_position(first, second, ours, theirs) | pairs
    for side in ("inputs", "outputs"):
        ends = zip(getattr(first.graph, side), getattr(second.graph, side))
        pairs = {name: other for name, other in ends if name in ours and other in theirs} | pairs
    own, neighbours = _Neighbours(first), _Neighbours(second)
    for name in list(pairs):
        # A quantiser drops a ReLU that the range of the layer before it stands for, and may keep that layer's name.
        if (clamped := own.clamped(name)) and clamped not in pairs:
            pairs[clamped] = pairs.pop(name)
    stored = {name: neighbours.stored(pairs[name]) for name in ours if name in pairs}
    stored = {name: it for name, it in stored.items() if first.tensors[name].shape == second.tensors[it].shape}
    # Where the second has one tensor for several of the first's, it is the last of them.
    last = {second.tensors[other].key: name for name, other in stored.items()}
    return {name: other for name, other in stored.items() if last[second.tensors[other].key] == name}, bool(inner)


def _by_name(first: ReferenceRun, second: ReferenceRun, ours: list[str], theirs: list[str]) -> dict[str, str]:
    exact = set(theirs)
    plain = {(plain_name(name), second.tensors[name].shape): name for name in theirs}
    pairs = {name: name if name in exact else plain.get((plain_name(name), first.tensors[name].shape)) for name in ours}
    return {name: other for name, other in pairs.items() if other}


def _by_position(first: ReferenceRun, second: ReferenceRun, ours: list[str], theirs: list[str]) -> dict[str, str]:
    def layers(run: ReferenceRun, names: list[str]) -> list[tuple[str, tuple[int, ...]]]:
        return [(run.naming(it)["operator"].lower().removeprefix("qlinear"), run.tensors[it].shape) for it in names]

    blocks = difflib.SequenceMatcher(None, layers(first, ours), layers(second, theirs), False).get_matching_blocks()
    return {ours[block.a + step]: theirs[block.b + step] for block in blocks for step in range(block.size)}
