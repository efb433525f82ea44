"""The `fasttri` command. Each subcommand imports its dependencies lazily, so `--help` is fast."""

import atexit
import gc
import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import fasttri
from fasttri.errors import FasttriError

#: The exit status of a run that was saved before it finished. Errors exit with 1.
_EXIT_UNFINISHED = 3
#: Allocations between garbage collections. Imports and compilation create millions of objects.
_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Gravitational-wave population inference on Delaunay triangulations.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML config.")]
RunDirectory = Annotated[Path, typer.Argument(metavar="OUT", help="A run's output directory.")]
Workers = Annotated[
    int | None, typer.Option(help="Number of processes. Default: the available cores.")
]
Redshifts = Annotated[
    tuple[float, float] | None,
    typer.Option(help="The two redshifts to compare. Default: 0.2 and 1."),
]
Mass = Annotated[float | None, typer.Option(help="The mass at which the redshifts are compared.")]
Columns = Annotated[int, typer.Option(help="Figure width in journal columns: 1 or 2.")]
FactorConfig = Annotated[
    Path | None, typer.Option(help="The run's config, if it names factors. They are imported.")
]


def _import_factors(config: Path | None) -> Any:
    return fasttri.Config.load(config).import_factors() if config else ()


def _create_output_option(help_text: str) -> Any:
    return typer.Option("--output", "-o", help=help_text)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"fasttri {fasttri.__version__}")
        raise typer.Exit


@app.callback()
def _configure_logging(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    logging.basicConfig(format="%(levelname)s: %(message)s")


@app.command()
def init(path: Annotated[Path, typer.Argument(metavar="CONFIG")] = Path("run.toml")) -> None:
    """Write a commented config."""
    from fasttri.commands.preparation import write_config_template

    write_config_template(path)


@app.command()
def fetch(
    catalogue: Annotated[str, typer.Argument(help="gwtc3, gwtc4 or gwtc5.")],
    output_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIRECTORY", help="The output directory for the files and run.toml."
        ),
    ],
    whole: Annotated[
        bool, typer.Option(help="Keep the complete files, not only the datasets that are read.")
    ] = False,
) -> None:
    """Download a catalogue from Zenodo. Repeat the command to resume."""
    from fasttri.commands.fetching import fetch_catalog

    fetch_catalog(catalogue, output_directory, whole)


@app.command()
def check(config: ConfigFile) -> None:
    """Summarize the data and list all warnings and errors."""
    from fasttri.commands.check import check_config

    raise typer.Exit(0 if check_config(config) else 1)


@app.command()
def prepare(
    config: ConfigFile,
    output: Annotated[Path, _create_output_option("The output file.")] = Path("data.h5"),
) -> None:
    """Write the events and found injections to one compact file."""
    from fasttri.commands.preparation import prepare_data

    prepare_data(config, output)


@app.command()
def run(
    config: ConfigFile,
    output: Annotated[Path, _create_output_option("The output directory.")],
    workers: Workers = None,
    max_time: Annotated[
        str | None,
        typer.Option(help="Save and stop after this wall-clock time: seconds, or HH:MM:SS."),
    ] = None,
) -> None:
    """Sample the posterior. Repeat the command to resume or extend the run."""
    overrides = {"workers": workers, "max_time": max_time}
    result = fasttri.run(
        config, output, **{key: value for key, value in overrides.items() if value is not None}
    )
    print(result.describe())
    if result.status not in ("converged", "complete"):
        resume_hint = (
            "Increase max_draws to resume"
            if result.status == "max_draws"
            else "Repeat the command to resume"
        )
        print(f"Its work is saved in {output}. {resume_hint}.")
        raise typer.Exit(_EXIT_UNFINISHED)


@app.command()
def status(run_directory: RunDirectory) -> None:
    """Print a run's status and diagnostics, even while it is running."""
    print(fasttri.Result.load(run_directory).describe())


@app.command()
def report(
    run_directory: RunDirectory,
    redshifts: Redshifts = None,
    mass: Mass = None,
    cut: Annotated[
        list[float] | None, typer.Option(help="A tighter variance cut to try; may be repeated.")
    ] = None,
    truth: Annotated[Path | None, typer.Option(help="A simulated survey's truth.h5.")] = None,
    output: Annotated[
        Path | None, _create_output_option("The output directory. Default: OUT.")
    ] = None,
    overlay: Annotated[Path | None, typer.Option(help="A popsummary file to overlay.")] = None,
    columns: Columns = 2,
    config: FactorConfig = None,
) -> None:
    """Write report.html, summary.json, numbers.tex and figures/."""
    report_path = fasttri.report(
        run_directory,
        redshifts,
        mass,
        truth,
        _import_factors(config),
        cut,
        output,
        overlay,
        columns,
    )
    print(f"Wrote {report_path}")


@app.command()
def compare(
    run_paths: Annotated[
        list[Path], typer.Argument(metavar="OUT...", help="Run directories or files.")
    ],
    output: Annotated[Path, _create_output_option("The output directory.")] = Path("comparison"),
    redshifts: Redshifts = None,
    mass: Mass = None,
    columns: Columns = 2,
    config: Annotated[
        list[Path] | None,
        typer.Option(help="The config of a run that has factors; may be repeated."),
    ] = None,
) -> None:
    """Overlay runs and popsummary files, and tabulate and rank the runs."""
    factor_sets = [_import_factors(path) for path in config or ()]
    print(f"Wrote {fasttri.compare(run_paths, output, redshifts, mass, columns, factor_sets)}")


@app.command()
def export(
    run_directory: RunDirectory,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    config: FactorConfig = None,
) -> None:
    """Write a run in the popsummary format, or as a bilby result if FILE ends in .json."""
    print(f"Wrote {fasttri.export(run_directory, file, _import_factors(config))}")


@app.command()
def simulate(
    output: Annotated[
        Path, _create_output_option("A new directory for the survey and its config.")
    ],
    rate: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="A rate function. The file is executed."),
    ] = None,
    result: Annotated[
        Path | None, typer.Option(metavar="OUT", help="A run; one posterior draw is the truth.")
    ] = None,
    like: Annotated[
        Path | None, typer.Option(metavar="OUT", help="A run whose survey is emulated.")
    ] = None,
    events: Annotated[
        int | None, typer.Option(min=1, help="Number of events. Default: 153.")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=2, help="Posterior samples per event. Default: 4000.")
    ] = None,
    injections: Annotated[
        int | None, typer.Option(min=100, help="Number of found injections. Default: 10^6.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 1,
) -> None:
    """Write a mock survey, with a config that is ready to run."""
    from fasttri.commands.simulation import write_survey

    sizes = {"n_events": events, "n_samples": samples, "n_injections": injections}
    config = write_survey(
        output, rate, result, like, {key: value for key, value in sizes.items() if value}, seed
    )
    print(f"Wrote {config}. To fit it: fasttri run {shlex.join([str(config), '-o', str(output)])}")


@app.command()
def rehearse(
    run_directory: RunDirectory,
    mocks: Annotated[int, typer.Option(min=1, help="Number of mock catalogues to fit.")] = 99,
    workers: Workers = None,
    config: FactorConfig = None,
) -> None:
    """Run a null-simulation test. It fits mocks without correlations to compute p-values."""
    print(fasttri.rehearse(run_directory, mocks, workers, _import_factors(config)))


@app.command()
def demo(
    output: Annotated[Path, _create_output_option("The output directory.")] = Path("demo"),
    workers: Workers = None,
) -> None:
    """Simulate a small survey, fit it, and report against the truth."""
    from fasttri.commands.demo import run_demo

    print(f"Wrote {run_demo(output, workers)}")


def _exit_with_error(message: str) -> NoReturn:
    """Print `message` and exit with status 1, even if stdout or stderr is not writable."""
    for stream, text in ((sys.stdout, ""), (sys.stderr, f"Error: {message}\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:  # Python would flush the buffer again at exit, and exit with 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(1)


def main() -> None:
    """Run the command line, reporting expected exceptions as an error message and status 1."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the interpreter's final collections
    try:
        try:
            app()
        except SystemExit:
            print(end="", flush=True)  # raises the write error of buffered output
            raise
    except FasttriError as error:
        _exit_with_error(str(error))
    except OSError as error:
        subject = error.filename or "I/O on standard output or a temporary file failed"
        _exit_with_error(f"{subject}: {error.strerror or error}.")
    except MemoryError:
        _exit_with_error("out of memory. `fasttri check` estimates the memory that a run needs.")
