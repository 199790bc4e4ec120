"""Opens a model, whatever its format. The content decides, not the file's name."""

import json
import os
import posixpath
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from weakref import WeakValueDictionary

from opwright.core.forking import delay_fork
from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, parse, refusal
from opwright.files.archive import Archive, Bytes, byte_view, is_zip, read_file
from opwright.files.labels import labels_text, read_labels
from opwright.files.npy import is_npy
from opwright.graph.checking import checked_trace
from opwright.graph.form import Graph
from opwright.graph.model import Model
from opwright.graph.options import ModelOptions
from opwright.graph.trace import Problems
from opwright.importers.document import Beside, GraphDocument, GraphStatus, NodeStatus, import_document, parse_document
from opwright.importers.sidecar import with_labels

Source = str | os.PathLike[str] | Bytes

_LONGEST_DOCUMENT = 16 << 20
# The first byte of a protobuf names its first field: ONNX's ir_version, producer_name or graph.
_ONNX_STARTS = (b"\x08", b"\x12", b"\x3a")
# A verdict must be quick, and it folds only the few values that decide shapes.
_VERDICT_WORK_DIVISOR = 100_000
_MOST_NAMED = 50
_KINDS = "a .tflite or .onnx file, a graph document, or ACL's npy files"


@delay_fork()
def load_model(source: Source, **options: Any) -> Model:
    """A model from a file, a folder or a file's bytes. `options` are ModelOptions; `labels` may also be a path."""
    model = open_model(source, parse(ModelOptions, with_labels(options, Path())))
    if isinstance(source, bytes):
        model.source = source
    elif isinstance(source, str | os.PathLike) and Path(source).is_file() and not zipfile.is_zipfile(source):
        model.source = Path(source).absolute()
    return model


def open_model(source: Source, options: ModelOptions) -> Model:
    """The model keeps no reference to `source`'s bytes."""
    if not isinstance(source, str | os.PathLike):
        data, beside = byte_view(source), None
    elif (path := Path(source)).is_dir():
        return _from_archive(Archive.of_folder(path, "model"), options)
    else:
        data, beside = read_file(path, "model"), partial(_beside_file, path)
    if is_zip(data):
        return _from_archive(Archive.of_zip(data, "model"), options)
    return Model(_from_file(data, beside, options), options)


def _beside_file(model: Path, name: str) -> memoryview | None:
    """The name may not lead out of the folder, but links are followed: a Hugging Face cache holds nothing else.

    An upload never comes here, since it is bytes.
    """
    relative = PurePosixPath(posixpath.normpath(name.replace("\\", "/")))
    if relative.is_absolute() or ".." in relative.parts:
        return None
    paths = (folder / relative for folder in (model.parent, model.resolve().parent))
    return next((read_file(path, name) for path in paths if os.path.isfile(path)), None)


def _in_archive(files: Archive, folder: str, name: str) -> memoryview | None:
    return files.get(posixpath.normpath(posixpath.join(folder, name.replace("\\", "/"))))


def _required(beside: Beside, name: str) -> bytes:
    if (data := beside(name)) is None:
        raise refusal("missing_weight", "model", f"the file {quote(name)} is not in the model's own folder or zip")
    return bytes(data)


def _is_json(data: memoryview) -> bool:
    return bytes(data[:256]).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _from_file(data: memoryview, beside: Beside | None, options: ModelOptions) -> Graph:
    if bytes(data[4:8]) == b"TFL3":
        from opwright.importers.tflite import import_tflite

        graph = _checked(partial(import_tflite, bytes(data), options.signature))
    elif _is_json(data):
        graph = _checked(partial(import_document, parse_document(_json(data)), beside or (lambda name: None)))
    elif bytes(data[:1]) in _ONNX_STARTS:
        from opwright.importers.onnx import import_onnx

        graph = import_onnx(bytes(data), None if beside is None else partial(_required, beside))
    else:
        found = "one npy file" if is_npy(data) else f"it starts with {quote(bytes(data[:8]))}" if data else "empty"
        raise refusal("model_format", "model", f"this is no model ({found}); give {_KINDS}, in a zip if several")
    _check_fixed_by_file(graph, options)
    return graph


def _checked(importer: Callable[[Problems], Graph]) -> Graph:
    """If the importer finds problems, the nodes are checked as well, so that one Status has them all."""
    graph = importer(problems := Problems())
    if problems.violations:
        checked_trace(graph, WeakValueDictionary(), problems)
    return graph


def _check_fixed_by_file(graph: Graph, options: ModelOptions) -> None:
    """These options build an npy model. Any other may be given them only if it agrees."""
    infos = [declared.info for declared in graph.inputs.values()]
    agrees = {
        "architecture": False,
        "dtype": any(info.dtype is options.dtype for info in infos),
        "layout": any(info.layout in (None, options.layout) for info in infos),
        "resolution": any(options.resolution in info.shape[1:] for info in infos),
    }
    problems = Problems()
    for option, holds in agrees.items():
        if (value := getattr(options, option)) is not None and not holds:
            message = f"{option}={value} is for ACL's npy files; this {graph.format} model's own file decides it"
            problems.add(refusal("option_applies", option, message, code=Code.UNSUPPORTED))
    if options.signature is not None and graph.format != "tflite":
        message = f"only a TFLite model has signatures, and this one is {graph.format}"
        problems.add(refusal("option_applies", "signature", message, code=Code.UNSUPPORTED))
    problems.raise_if_any()


def _json(data: memoryview) -> Any:
    if len(data) > _LONGEST_DOCUMENT:
        message = f"the graph document has {len(data)} bytes, above the limit of {_LONGEST_DOCUMENT}"
        raise refusal("graph_size", "model", f"{message}; keep weights in npy files", code=Code.LIMIT_EXCEEDED)
    try:
        return json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise refusal("json_syntax", "model", f"the graph document is not JSON: {str(error)[:200]}") from None


def _main_file(files: Archive) -> str | None:
    found = [path for path in files if path.lower().endswith((".tflite", ".onnx"))]
    if not found:
        found = [path for path in files if path.lower().endswith(".json")]
        named = [path for path in found if posixpath.basename(path).lower() == "graph.json"]
        found = named or [path for path in found if b'"nodes"' in bytes(files[path]).replace(b"\0", b"")]
    if len(found) > 1:
        raise refusal("one_model", "model", f"there are {len(found)} models, {quote(found)}; give one at a time")
    return found[0] if found else None


def _from_archive(files: Archive, options: ModelOptions) -> Model:
    from opwright.importers.mobilenet import PREPROCESSING, import_mobilenet, is_mobilenet

    main = None if options.architecture and is_mobilenet(files) else _main_file(files)
    # Looking through a file in search of the model is no use of it.
    files.opened.clear()
    texts = [path for path in files if path.lower().endswith(".txt") and "label" in posixpath.basename(path).lower()]
    if options.labels is None and texts:
        if len(texts) > 1:
            raise refusal("one_labels_file", "labels", f"there are several labels files, {quote(texts)}; keep one")
        options = options.replace(labels=read_labels(labels_text(files[texts[0]], quote(texts[0]))))
    if main:
        graph = _from_file(files[main], partial(_in_archive, files, posixpath.dirname(main)), options)
    elif options.architecture or is_mobilenet(files):
        options = options if options.mean or options.std else options.replace(**PREPROCESSING)
        graph = import_mobilenet(files, options)
    else:
        raise refusal("model_format", "model", f"there is no model among the {len(files)} files; give {_KINDS}")
    return Model(replace(graph, warnings=[*graph.warnings, *_unused(files)]), options)


def _unused(files: Archive) -> list[str]:
    unused = [path for path in files if path not in files.opened]
    warnings = [f"the file {quote(path)} was not used" for path in unused[:_MOST_NAMED]]
    return warnings + [f"{len(unused) - _MOST_NAMED} more files were not used"] * (len(unused) > _MOST_NAMED)


@delay_fork()
def check_graph(document: GraphDocument | Mapping[str, Any]) -> GraphStatus:
    """`validate_graph`, but a refusal is raised, so that a SchemaError can be told from a broken rule."""
    parsed = parse_document(dict(document) if isinstance(document, GraphDocument) else document)
    graph = import_document(parsed, None, problems := Problems())
    trace = checked_trace(graph, WeakValueDictionary(), problems, _VERDICT_WORK_DIVISOR)
    infos = {name: tensor.info for name, tensor in trace.tensors.items()}
    nodes, warnings = [], []
    for index, node in enumerate(graph.nodes):
        operations = trace.operations.get(index, ())
        warnings += [f"node {index} {quote(node.name)}: {text}" for it in operations for text in it.warnings]
        params = operations[0].params.model_dump(mode="json", exclude_none=True) if operations else {}
        given = {name: infos[name] for name in node.outputs if name in infos}
        nodes.append(NodeStatus(name=node.name, operator=node.operator, outputs=given, params=params))
    outputs = {name: infos[name] for name in graph.outputs if name in infos}
    described = ", ".join(f"{name} is {info.dtype} {list(info.shape)}" for name, info in list(outputs.items())[:5])
    every = {name: info for node in nodes for name, info in node.outputs.items()} | outputs
    return GraphStatus(
        ok=True, code=Code.OK, description=f"graph: {described}", warnings=warnings, outputs=every, nodes=nodes
    )


def validate_graph(document: GraphDocument | Mapping[str, Any]) -> GraphStatus:
    """Judges a graph document without its weights. `outputs` describes every tensor that a node gives."""
    try:
        return check_graph(document)
    except OpwrightError as error:
        return GraphStatus(**dict(error.status))
