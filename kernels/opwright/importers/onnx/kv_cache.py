"""Finds the caches that a decoder's GroupQueryAttention nodes append to."""

from collections import Counter

from opwright.graph.form import Graph, KvCache
from opwright.graph.trace import needed_nodes


def kv_cache_of(graph: Graph) -> KvCache | None:
    """None unless nothing else can tell how long the caches are, so that they may be given room to spare."""
    layers = [node for node in graph.nodes if node.operator == "GroupQueryAttention"]
    lengths = {tuple(node.inputs[5:7]) for node in layers}
    if len(lengths) != 1 or any(len(node.inputs) < 7 or len(node.outputs) < 3 for node in layers):
        return None
    [(last_positions, total_length)] = lengths
    pasts = {present: past for node in layers for present, past in zip(node.outputs[1:3], node.inputs[3:5])}
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    are_private = all(
        past in graph.inputs and present in graph.outputs and readers[past] == readers[present] == 1
        for present, past in pasts.items()
    )
    are_free = are_private and all(graph.inputs[it].any_rank or 2 in graph.inputs[it].free for it in pasts.values())
    before_lengths = (graph.nodes[index] for index in needed_nodes(graph, [last_positions, total_length]))
    has_defaults = not graph.constants.keys().isdisjoint(graph.inputs)
    if not are_free or has_defaults or any(name in pasts for node in before_lengths for name in node.outputs):
        return None
    return KvCache(pasts, last_positions, total_length)
