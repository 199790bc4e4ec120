"""Published models beside ONNX Runtime or LiteRT: `python -m benchmarks.published [--only REGEX] [--threads N]`.

Each is downloaded once, checked on every listed input, and timed on each of them. Loading is timed to the first answer,
less one run, with the kernels already compiled.
"""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import opwright
from benchmarks import measuring
from benchmarks.measuring import Arrays, print_row
from support import published_models
from support.published_models import DECODERS, MODELS

Run = Callable[[Arrays], Arrays]
_DECODED_TOKENS = 32


def onnx_runtime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Without it, 8-bit products saturate on CPUs that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))


def litert(path: Path, threads: int, reference: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    sources = {it["name"]: it["index"] for it in interpreter.get_input_details()}
    results = {it["name"]: it["index"] for it in interpreter.get_output_details()}

    def run(inputs: Arrays) -> Arrays:
        for name, array in inputs.items():
            interpreter.set_tensor(sources[name], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in results.items()}

    return run


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _model_row(name: str, threads: int) -> tuple[list[object], float | None]:
    path, sets = published_models.model_path(name), published_models.input_sets(name)
    engine = partial(onnx_runtime if path.suffix == ".onnx" else litert, path, threads)
    is_exact = MODELS[name].get("agreement") == {"error": 0}
    model, peer = opwright.load_model(path), engine()
    for inputs in sets:
        # A new interpreter, since LiteRT keeps a recurrent layer's state between runs.
        expected = (peer if path.suffix == ".onnx" else litert(path, threads, is_exact))(inputs)
        ours = model.run(inputs)
        if problem := published_models.disagreement(name, ours, expected):
            return [name, problem], None
    runs = {"ours": model.run, "peer": peer}
    times = [measuring.median_seconds({side: partial(run, inputs) for side, run in runs.items()}) for inputs in sets]
    ratio = measuring.geometric_mean(it["ours"] / it["peer"] for it in times)
    loading = _seconds(lambda: opwright.load_model(path).run(sets[0])) - times[0]["ours"]
    peer_loading = _seconds(lambda: engine()(sets[0])) - times[0]["peer"]
    return [name, "agrees", times[0]["ours"] * 1e3, times[0]["peer"] * 1e3, ratio, loading, peer_loading], ratio


def _decode(run: Run, name: str, forced: list[int]) -> list[np.ndarray]:
    """The last position's logits at each step. Decoding is greedy, unless `forced` gives the tokens."""
    entry = DECODERS[name]
    caches = [f"{layer}.{part}" for layer in range(entry["layers"]) for part in ("key", "value")]
    past = {f"past_key_values.{cache}": np.zeros(entry["empty_past"], np.float32) for cache in caches}
    tokens, length, steps = entry["prompt"], 0, []
    for step in range(_DECODED_TOKENS):
        length += len(tokens)
        inputs = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, length), np.int64)}
        outputs = run(inputs | past)
        past = {f"past_key_values.{cache}": outputs[f"present.{cache}"] for cache in caches}
        steps.append(outputs["logits"][0, -1])
        tokens = [forced[step] if forced else int(steps[-1].argmax())]
    return steps


def _step_seconds(run: Run, name: str, tokens: list[int]) -> list[float]:
    times = []

    def timed(inputs: Arrays) -> Arrays:
        began = time.perf_counter()
        outputs = run(inputs)
        times.append(time.perf_counter() - began)
        return outputs

    _decode(timed, name, tokens)
    return times


def _decoder_row(name: str, threads: int) -> tuple[list[object], float | None]:
    path = published_models.decoder_path(name)
    peer, model = onnx_runtime(path, threads), opwright.load_model(path)
    expected = _decode(peer, name, [])
    tokens = [int(logits.argmax()) for logits in expected]
    least = min(map(published_models.cosine, _decode(model.run, name, tokens), expected))
    if not least >= DECODERS[name]["cosine"]:
        return [name, f"a step has cosine {least:.6f}"], None
    # A new model that has seen only the prompt, since a decoder meets each later length for the first time.
    model = opwright.load_model(path)
    first = {port: np.zeros(DECODERS[name]["empty_past"], np.float32) for port in model.inputs if "past" in port}
    model.run(first | dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 2), np.int64)))
    times = np.array([_step_seconds(run, name, tokens) for run in (model.run, peer)])
    ours, theirs = np.median(times, axis=1)
    # What the steps take beyond the median is the prompt, and the planning of the first single token.
    extra = times.sum(axis=1) - _DECODED_TOKENS * np.array([ours, theirs])
    return [f"{name}, median token", f"cosine {least:.6f}", ours * 1e3, theirs * 1e3, ours / theirs, *extra], None


def measure(threads: int, only: str) -> None:
    print_row(["model", "answer", "ms", "the engine's ms", "ratio", "loading, s", "the engine's loading, s"], True)
    ratios = []
    for name in filter(re.compile(only).search, [*MODELS, *DECODERS]):
        try:
            row, ratio = (_model_row if name in MODELS else _decoder_row)(name, threads)
        except opwright.OpwrightError as error:
            row, ratio = [name, f"refused: {error}"], None
        print_row(row)
        ratios += [ratio] if ratio else []
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} models: {measuring.geometric_mean(ratios):.2f} of the engine's time.")


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.published", measure)
