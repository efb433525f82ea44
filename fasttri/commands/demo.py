"""`fasttri demo`: simulate a small survey, fit it, and report with the truth overlaid."""

import tomllib
from pathlib import Path

from fasttri.analysis.run import run
from fasttri.config import Config
from fasttri.data.prepared import save_catalog
from fasttri.errors import FasttriError
from fasttri.io.atomic import write_file, write_transaction
from fasttri.io.overwrite import PAGE_KIND, check_output
from fasttri.mock.survey import simulate
from fasttri.mock.truth import Truth
from fasttri.model.population import Population
from fasttri.sampling.execution.precompilation import (
    compile_in_background,
    create_likelihood_specialization,
    list_mesh_specializations,
)
from fasttri.storage.store import CATALOG_FILE

N_EVENTS, N_SAMPLES, N_INJECTIONS = 100, 1000, 300_000
#: The total mass, in solar masses, of the mock's peak that grows with redshift.
PEAK_MASS = 70.0

_FIRST_LINE = "# The simulated survey of `fasttri demo`.\n"
CONFIG = f"""{_FIRST_LINE}
[data]
events = "{CATALOG_FILE}"
injections = "{CATALOG_FILE}"

[model]
axes = {{ total_mass = [6, 350], redshift = [0, 2.5] }}

[sampler]
seed = 1
chains = 4
target_ess = 400
"""


def run_demo(output_directory: str | Path = Path("demo"), workers: int | None = None) -> Path:
    """Simulate, fit and report. A repeated call resumes the run.

    Parameters
    ----------
    output_directory
        An empty or new directory, or that of an earlier demo.
    workers
        The number of processes. Default: the number of available cores.

    Returns
    -------
    Path
        The HTML report.
    """
    output_directory, truth = Path(output_directory), Truth.from_rate()
    config_path = output_directory / "run.toml"
    check_output(output_directory / "report.html", PAGE_KIND)
    is_demo = config_path.is_file() and config_path.read_bytes().startswith(_FIRST_LINE.encode())
    if not is_demo and any(output_directory.glob("*")):
        raise FasttriError(
            f"{output_directory} contains files that are not the demo's. "
            "Choose another output directory."
        )
    config = Config.parse(tomllib.loads(CONFIG), "the demo's config")
    model = Population(config.model, config.priors)
    specializations = [*list_mesh_specializations(model), create_likelihood_specialization(model)]
    with compile_in_background(specializations, config.sampler.overruled({"workers": workers})):
        if not (output_directory / CATALOG_FILE).exists():
            print(f"Simulating {N_EVENTS} detections of a known population.", flush=True)
            catalog = simulate(truth, N_EVENTS, N_SAMPLES, N_INJECTIONS)
            with write_transaction():
                if not is_demo:
                    write_file(config_path, CONFIG.encode())
                save_catalog(catalog, output_directory / CATALOG_FILE)
            del catalog  # the run reloads it from disk
        result = run(config_path, output_directory, workers=workers)
    print(result.describe(), flush=True)
    if not result.converged:
        print("The run was stopped, so its numbers are rough. Run the demo again to continue it.")

    from fasttri.reporting.report import report  # a slow import, deferred until after the run

    return report(output_directory, mass=PEAK_MASS, truth=truth)
