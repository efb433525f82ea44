"""The surveys that are timed, as configs.

A survey is the name of an example, such as gwtc3; gwtc3-four-axes; gwtc4-approximate; or a kind of
mock and a seed, such as own-21. The kinds are:

- own, second: paper size, from either simulator
- three-axes, four-axes: own, on more axes
- peaks, evolving-peaks: 500 events with three sharp peaks, of which one may grow with redshift
- large: ten times the paper's events and injections
"""

import json
from functools import partial

import numpy as np

from bench.common import DATA_DIRECTORY, ROOT, THREE_AXES, simulate_paper_size_catalog
from bench.truths import simulate_independent_survey
from fasttri import Truth, simulate
from fasttri.data.prepared import save_catalog

_GWTC3_AXES = {"mass_1": (3, 100), "mass_ratio": (0.08, 1), "redshift": (0, 1.9)}
_SPIN_AXIS = {"chi_eff": (-1, 1)}


def compute_sharp_peaks_rate(total_mass, redshift, growth):
    """Return a power law with three narrow peaks; the heaviest grows by (1 + z)^`growth` more."""
    peaks = [np.exp(-0.5 * (np.log(total_mass / mass) / 0.06) ** 2) for mass in (18, 34, 66)]
    continuum = 0.2 * (total_mass / 20) ** -3 / (1 + (13 / total_mass) ** 12)
    heavy = 0.06 * peaks[2] * (1 + redshift) ** growth
    return (continuum + 2 * peaks[0] + 0.3 * peaks[1] + heavy) * (1 + redshift) ** 2.7


def _simulate_sharp_peaks(seed, growth):
    truth = Truth.from_rate(partial(compute_sharp_peaks_rate, growth=growth))
    return simulate(truth, 500, 2000, 1_500_000, seed=seed)


def _format_axes(axes):
    return f"model.axes = {{ {', '.join(f'{k} = {list(v)}' for k, v in axes.items())} }}"


#: Each kind's simulator and settings. The variance grows with the number of events.
_MOCKS = {
    "own": (simulate_paper_size_catalog, ""),
    "second": (lambda seed: simulate_independent_survey(seed)[0], ""),
    "three-axes": (simulate_paper_size_catalog, _format_axes(THREE_AXES)),
    "four-axes": (simulate_paper_size_catalog, _format_axes(THREE_AXES | _SPIN_AXIS)),
    "peaks": (partial(_simulate_sharp_peaks, growth=0), "model.max_variance = 6"),
    "evolving-peaks": (partial(_simulate_sharp_peaks, growth=4), "model.max_variance = 6"),
    "large": (partial(simulate_paper_size_catalog, scale=10), "model.max_variance = 10"),
}


def _format_data(name):
    """Return the TOML of the tables in the directory `name` of `DATA_DIRECTORY`."""
    paths = {"events": "posteriors.h5", "injections": "injections.h5"}
    directory = DATA_DIRECTORY / name
    return "\n".join(f"data.{key} = {json.dumps(str(directory / x))}" for key, x in paths.items())


GWTC3_DATA = _format_data("gwtc3")


def _describe_survey(directory, survey):
    """Return the TOML of `survey`, after saving a mock's data to `directory`."""
    if survey == "gwtc3-four-axes":
        return f"{_describe_survey(directory, 'gwtc3')}\n{_format_axes(_GWTC3_AXES | _SPIN_AXIS)}"
    if survey == "gwtc4-approximate":
        return _format_data("gwtc4_approximate")
    if (example := ROOT / "examples" / f"{survey}.toml").exists():
        return f"extends = {json.dumps(str(example))}"
    kind, _, seed = survey.rpartition("-")
    simulate_mock, settings = _MOCKS[kind]
    return write_mock_config(directory, simulate_mock(int(seed)), settings).read_text()


def write_mock_config(directory, catalog, extra_toml=""):
    """Save `catalog` in `directory`, and return the path of a config for it."""
    save_catalog(catalog, directory / "mock.h5")
    (directory / "run.toml").write_text(f'data.events = "mock.h5"\n{extra_toml}')
    return directory / "run.toml"


def write_config(directory, case):
    """Write `directory`/run.toml for a case as in `bench.posterior`, and return its path."""
    survey, *options = case.split(",")
    lines = [
        'model.surface = "paper"' if option == "paper" else f"sampler.{option}"
        for option in options
    ]
    (directory / "run.toml").write_text("\n".join([_describe_survey(directory, survey), *lines]))
    return directory / "run.toml"
