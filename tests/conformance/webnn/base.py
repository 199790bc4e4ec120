"""What the mappings share. A mapping takes WebNN's arguments and options by their own names."""

import opwright


def op(name, params=None, /, outputs=None, layout=None, **inputs):
    """WebNN agrees with ONNX wherever a mapping does not say otherwise."""
    call = {"convention": "onnx", "params": params or {}, "outputs": outputs or {}}
    if layout:
        call["inputs"] = {"input": {"layout": layout}}
    return opwright.compute(name, call, **inputs)


def reshape(tensor, *shape):
    return op("reshape", {"shape": shape}, input=tensor)


def permute(tensor, order):
    return op("permute", {"order": list(order)}, input=tensor)
