"""The `opwright` command. Each command imports what it needs, so that the others start quickly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from opwright.core.status import OpwrightError
from opwright_service.cli.guidance import complete_operator, examples
from opwright_service.cli.reports import (
    INVALID,
    UNUSABLE,
    Refused,
    complain,
    print_inspection,
    print_json,
    print_status,
    say,
)
from opwright_service.cli.sources import read_argument, read_document, read_files

app = typer.Typer(
    help="Arm Compute Library's tensor operators and small models.\n\n"
    "Exit status: 0 for valid or matching, 1 for invalid or different, 2 for unusable input.",
    epilog=examples(
        "opwright serve",
        "opwright run pool2d --call examples/pool.json examples/image.npy -o pooled.npy",
        "opwright run --help",
    ),
    context_settings={"help_option_names": ["--help", "-h"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

CallOption = Annotated[
    str | None, typer.Option("--call", metavar="JSON_OR_FILE", help="The Call; - reads it from stdin.")
]
UrlOption = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Use this service, not this process. Its key goes in OPWRIGHT_API_KEY."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]


@contextmanager
def _exit_on_refusal(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except OpwrightError as error:
        (print_json if as_json else complain)(error.status)
        raise typer.Exit(INVALID if isinstance(error, Refused) else UNUSABLE) from None
    except ValidationError as error:
        for problem in error.errors():
            typer.echo(f"OPWRIGHT_{str(problem['loc'][0]).upper()}: {problem['msg']}", err=True)
        raise typer.Exit(UNUSABLE) from None


@app.command(epilog=examples("opwright serve --port 9000", "OPWRIGHT_MODELS=./models opwright serve --host 0.0.0.0"))
def serve(
    host: Annotated[str | None, typer.Option(help="Default: OPWRIGHT_HOST, or 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: OPWRIGHT_PORT, or 8000.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, max=256, help="Default: OPWRIGHT_WORKERS, or 1.")] = None,
) -> None:
    """Start the service."""
    with _exit_on_refusal():
        from opwright_service import server
        from opwright_service.settings import ServiceSettings

        given = {"host": host, "port": port, "workers": workers}
        flags = {name: value for name, value in given.items() if value is not None}
        server.serve(ServiceSettings().model_copy(update=flags))


@app.command(
    epilog=examples(
        "opwright validate pool2d --call call.json",
        "opwright validate conv2d --call - --json < call.json | jq .outputs",
    )
)
def validate(
    operator: Annotated[
        str, typer.Argument(metavar="OP", help="An operator's name.", autocompletion=complete_operator)
    ],
    call: CallOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge a call from metadata alone."""
    from opwright_service.cli.executors import executor_for

    with _exit_on_refusal(as_json):
        status = executor_for(url).validate(operator, read_document(call, "call"))
    (print_json if as_json else print_status)(status)
    raise typer.Exit(0 if status.ok else INVALID)


@app.command(
    epilog=examples(
        "opwright run conv2d --call call.json x.npy weights=w.npy -o y.npy",
        "opwright run softmax - -o - < x.npy | opwright inspect -",
        "opwright run net.tflite --labels labels.txt --top 5 photos/*.jpg",
    )
)
def run(
    target: Annotated[
        str,
        typer.Argument(
            metavar="OP_OR_MODEL", help="A model is a path, or with --url a name.", autocompletion=complete_operator
        ),
    ],
    files: Annotated[list[str] | None, typer.Argument(metavar="[NAME=]FILE...", help="- reads stdin.")] = None,
    call: CallOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An npy or npz file, - for stdout, or a folder for many runs.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Print a model's best classes.")] = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--outputs", help="A model's tensors: names, #index or *.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Print each node's kernel and time.")] = False,
    options: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="How a model file is loaded.")] = None,
    labels: Annotated[Path | None, typer.Option(help="A model file's class names, one a line.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an operator or a model. Unnamed files go to the inputs in order; a model with one input runs on each."""
    from opwright_service.cli.executors import Wanted, executor_for
    from opwright_service.cli.run_files import run_target

    with _exit_on_refusal(as_json):
        loading = read_document(options, "options") | ({"labels": labels} if labels else {})
        wanted = Wanted(read_document(call, "call"), outputs or [], top, profile)
        status = run_target(executor_for(url), target, loading, files or [], wanted, output, as_json)
    raise typer.Exit(status)


@app.command(
    epilog=examples(
        "opwright explain pool2d --call call.json x.npy --actual mine.npy",
        "opwright explain net.tflite photo.npy --actual layers.npz --json",
    )
)
def explain(
    target: Annotated[
        str,
        typer.Argument(
            metavar="OP_OR_MODEL", help="A model is a path, or with --url a name.", autocompletion=complete_operator
        ),
    ],
    actual: Annotated[
        str, typer.Option(metavar="FILE", help="The output to judge; for several, an npz or a folder. - reads stdin.")
    ],
    files: Annotated[list[str] | None, typer.Argument(metavar="[NAME=]FILE...", help="The inputs.")] = None,
    call: CallOption = None,
    budget: Annotated[
        float | None, typer.Option(min=0, help="Seconds for the search; 0 only compares. Default: 5.")
    ] = None,
    options: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="How a model file is loaded.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether somebody else's output is right, and if not, why. Exit status 0 only on a match."""
    from opwright.explain.api import DEFAULT_BUDGET
    from opwright_service.cli.explain_files import explain_target, read_actual

    with _exit_on_refusal(as_json):
        documents = read_document(options, "options"), read_document(call, "call")
        seconds = DEFAULT_BUDGET if budget is None else budget
        diagnosis = explain_target(target, *documents, read_files(files or []), read_actual(actual), seconds, url)
    if as_json:
        print_json(diagnosis)
    for line in () if as_json else diagnosis.summary.split("\n"):
        say(line)
    raise typer.Exit(0 if diagnosis else INVALID)


@app.command(epilog=examples("opwright inspect layers.npz", """opwright inspect x.npy --info '{"dtype": "float16"}'"""))
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An npy or npz file; - reads stdin.")],
    info: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="The TensorInfo that it should be.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what a file holds."""
    from opwright_service.cli.executors import executor_for

    with _exit_on_refusal(as_json):
        inspection = executor_for(url).inspect(read_argument(file), read_document(info, "info"))
    (print_json if as_json else print_inspection)(inspection)
    raise typer.Exit(0 if inspection.status.ok else INVALID)


@app.command(
    epilog=examples(
        """opwright cases pool2d --call '{"params": {"kind": "avg"}}' -n 1000 --seed 1 -o cases""",
        """opwright cases conv2d --limits '{"max_window": 3, "channel_multiple": 4}' --format raw,c -o cases""",
        """opwright cases net.tflite cat.jpg --call '{"outputs": {"*": {"file_layout": "NHCWB16"}}}' -f hex -o out""",
    )
)
def cases(
    target: Annotated[str, typer.Argument(metavar="OP_OR_MODEL", autocompletion=complete_operator)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="It gets a folder for each case.")],
    files: Annotated[list[str] | None, typer.Argument(metavar="[NAME=]FILE...", help="A model's inputs.")] = None,
    call: CallOption = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many cases of an operator.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed gives the same cases.")] = 0,
    limits: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="Bounds on what is drawn.")] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", "-f", help="Beside npy: raw, hex, c or onnx.")
    ] = None,
    options: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="How a model file is loaded.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Delete the cases that DIR holds.")] = False,
) -> None:
    """Write edge cases of an operator, or a case for each layer of a model. What the Call states stays fixed."""
    from opwright_service.cli.write_cases import write_cases

    with _exit_on_refusal():
        write_cases(
            target,
            files or [],
            read_document(call, "call"),
            output,
            count=count,
            seed=seed,
            limits=read_document(limits, "limits"),
            options=read_document(options, "options"),
            formats=formats or [],
            replace=replace,
        )


@app.command(
    epilog=examples(
        "opwright check cases",
        "opwright check cases --exec './my_pool {dir}' --junit report.xml",
        "opwright check cases --engine onnxruntime",
    )
)
def check(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of cases, or one case.")],
    command: Annotated[
        str | None, typer.Option("--exec", metavar="COMMAND", help="Run it first, without a shell; {dir} is the case.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.001, max=1e6, help="Seconds that COMMAND may take for a case.")] = 30,
    budget: Annotated[float, typer.Option(min=0, max=1e6, help="Seconds to spend on finding causes.")] = 4,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run the cases in onnxruntime, openvino, litert or litert-xnnpack."),
    ] = None,
    shrink: Annotated[float, typer.Option(min=0, max=1e6, help="Seconds to spend on making failures smaller.")] = 20,
) -> None:
    """Compare each case's actual.npy, actual.bin or actual.hex, and group the failures by cause."""
    from opwright_service.cli.check_cases import check_cases

    with _exit_on_refusal():
        status = check_cases(
            folder,
            command=command,
            engine=engine,
            timeout=timeout,
            search_seconds=budget,
            shrink_seconds=shrink,
            junit=junit,
        )
    raise typer.Exit(status)


@app.command(
    epilog=examples(
        "opwright compare float.onnx int8.onnx samples/*.npy --csv layers.csv",
        "opwright compare net.onnx onnxruntime x.npy --reduce bug",
    )
)
def compare(
    target: Annotated[str, typer.Argument(metavar="MODEL", help="The model that is taken to be right.")],
    other: Annotated[
        str, typer.Argument(metavar="OTHER_MODEL_OR_ENGINE", help="A model, or onnxruntime, openvino or litert.")
    ],
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=]FILE...", help="One set of inputs, or many.")
    ] = None,
    reduce: Annotated[
        Path | None, typer.Option(metavar="DIR", help="It gets the smallest model that the engine gets wrong.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table as CSV; - is stdout.")] = None,
    budget: Annotated[float, typer.Option(min=0, max=1e6, help="Seconds to spend on finding an engine's fault.")] = 5,
    options: Annotated[str | None, typer.Option(metavar="JSON_OR_FILE", help="How MODEL is loaded.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a model with a second one, or with an engine, layer by layer. Exit status 0 only on a match."""
    from opwright_service.cli.compare_files import compare_files, print_comparison, write_csv

    with _exit_on_refusal(as_json):
        comparison = compare_files(target, other, files or [], read_document(options, "options"), reduce, budget)
        if csv:
            write_csv(comparison, csv)
    if csv != Path("-"):
        (print_json if as_json else print_comparison)(comparison)
    raise typer.Exit(0 if comparison else INVALID)


@app.command(
    epilog=examples(
        "opwright warm",
        "opwright warm run_job 'pool_*' --processes 4",
        "NUMBA_CPU_NAME=x86-64-v3 OPWRIGHT_CACHE_DIR=./kernels opwright warm --json",
    )
)
def warm(
    families: Annotated[
        list[str] | None, typer.Argument(metavar="[FAMILY]...", help="Only these kernels; * matches anything.")
    ] = None,
    processes: Annotated[int | None, typer.Option("--processes", "-j", min=1, help="Default: one a core.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compile every CPU kernel into OPWRIGHT_CACHE_DIR, so that no request waits for one. It resumes if stopped."""
    with _exit_on_refusal(as_json):
        from opwright_service.cli.warm_cache import warm_cache

        warm_cache(families or [], processes, as_json)


def main() -> None:
    app(prog_name="opwright")
