"""What the protocol says about a model: its tensors, Triton's configuration, and statistics."""

from opwright.files.documents import Document
from opwright.graph.model import Model
from opwright.ops.contract.operator import Infos
from opwright_service.monitoring.metrics import Metrics
from opwright_service.oip.framing import DATATYPES
from opwright_service.oip.inference import VERSION


def _tensors(model: Model, infos: Infos) -> list[Document]:
    shapes = model.describe().shapes
    return [
        {
            "name": name,
            "datatype": DATATYPES[info.dtype],
            "shape": [-1 if isinstance(it, str) else it for it in shapes[name]],
        }
        for name, info in infos.items()
    ]


def model_metadata(name: str, model: Model) -> Document:
    tensors = {"inputs": _tensors(model, model.inputs), "outputs": _tensors(model, model.outputs)}
    return {"name": name, "versions": [VERSION], "platform": f"opwright_{model.graph.format}", **tensors}


def config(name: str, model: Model) -> Document:
    """A max_batch_size of 0 says that no axis is implied: `dims` is the whole shape."""
    metadata = model_metadata(name, model)
    document = {"name": name, "platform": metadata["platform"], "backend": "opwright", "max_batch_size": 0}
    for side in ("input", "output"):
        document[side] = [
            {"name": it["name"], "data_type": f"TYPE_{it['datatype']}", "dims": it["shape"]}
            | ({"format": "FORMAT_NONE"} if side == "input" else {})
            for it in metadata[f"{side}s"]
        ]
    return document


def statistics(names: list[str], metrics: Metrics) -> Document:
    counts, seconds = map(metrics.model_totals, ("opwright_computations_total", "opwright_kernel_seconds_total"))
    unmeasured = ("fail", "queue", "compute_input", "compute_output", "cache_hit", "cache_miss")
    entries = []
    for name in names:
        count = int(counts.get(name, 0))
        spent = {"count": count, "ns": int(seconds.get(name, 0) * 1e9)}
        stages = {stage: {"count": 0, "ns": 0} for stage in unmeasured} | {"success": spent, "compute_infer": spent}
        totals = {"inference_count": count, "execution_count": count, "batch_stats": []}
        entries.append({"name": name, "version": VERSION, **totals, "inference_stats": stages})
    return {"model_stats": entries}
