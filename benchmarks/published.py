"""Published models beside ONNX Runtime or LiteRT: `python -m benchmarks.published [--only REGEX] [--threads N]`.

Each is downloaded once, checked on every listed input, and timed on each of them. Loading is timed to the first answer,
less one run, with the kernels already compiled.
"""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import opwright
from benchmarks import measuring
from benchmarks.measuring import Arrays, print_row
from support import published_models
from support.published_models import DECODERS, MODELS

Run = Callable[[Arrays], Arrays]
# More than a model keeps plans for, so that every step meets its length anew.
_DECODED_TOKENS = 40
_DECODING_ROUNDS, _LONG_PROMPT = 5, 1000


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


def _decode(run: Run, name: str, prompt: list[int], forced: list[int]) -> list[np.ndarray]:
    """The last position's logits at each step. Decoding is greedy, unless `forced` gives the tokens."""
    entry = DECODERS[name]
    caches = [f"{layer}.{part}" for layer in range(entry["layers"]) for part in ("key", "value")]
    past = {f"past_key_values.{cache}": np.zeros(entry["empty_past"], np.float32) for cache in caches}
    tokens, length, steps = prompt, 0, []
    for step in range(_DECODED_TOKENS):
        length += len(tokens)
        inputs = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, length), np.int64)}
        outputs = run(inputs | past)
        past = {f"past_key_values.{cache}": outputs[f"present.{cache}"] for cache in caches}
        steps.append(outputs["logits"][0, -1])
        tokens = [forced[step] if forced else int(steps[-1].argmax())]
    return steps


def _token_seconds(run: Run, name: str, prompt: list[int], tokens: list[int]) -> list[float]:
    """Of each step after the prompt."""
    times = []

    def timed(inputs: Arrays) -> Arrays:
        began = time.perf_counter()
        outputs = run(inputs)
        times.append(time.perf_counter() - began)
        return outputs

    _decode(timed, name, prompt, tokens)
    return times[1:]


def _decoder_rows(name: str, threads: int) -> Iterator[list[object]]:
    """The median token after the listed prompt and after a long one. The engines take turns, a text each."""
    path, listed = published_models.decoder_path(name), DECODERS[name]["prompt"]
    peer, model = onnx_runtime(path, threads), opwright.load_model(path)
    for prompt in (listed, listed * (_LONG_PROMPT // len(listed))):
        expected, label = _decode(peer, name, prompt, []), f"{name}, a token after {len(prompt)}"
        tokens = [int(logits.argmax()) for logits in expected]
        least = min(map(published_models.cosine, _decode(model.run, name, prompt, tokens), expected))
        if not least >= DECODERS[name]["cosine"]:
            yield [label, f"a step has cosine {least:.6f}"]
            continue
        rounds = [
            [_token_seconds(run, name, prompt, tokens) for run in (model.run, peer)] for _ in range(_DECODING_ROUNDS)
        ]
        ours, theirs = np.median(rounds, axis=(0, 2))
        yield [label, f"cosine {least:.6f}", ours * 1e3, theirs * 1e3, ours / theirs]


def measure(threads: int, only: str) -> None:
    print_row(["model", "answer", "ms", "the engine's ms", "ratio", "loading, s", "the engine's loading, s"], True)
    ratios = []
    for name in filter(re.compile(only).search, MODELS):
        try:
            row, ratio = _model_row(name, threads)
        except opwright.OpwrightError as error:
            row, ratio = [name, f"refused: {error}"], None
        print_row(row)
        ratios += [ratio] if ratio else []
    for name in filter(re.compile(only).search, DECODERS):
        for row in _decoder_rows(name, threads):
            print_row(row)
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} models: {measuring.geometric_mean(ratios):.2f} of the engine's time.")


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.published", measure)
