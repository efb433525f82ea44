"""Repeat the analysis of Tenorio et al. (2025), with its robustness tests.

    fasttri fetch gwtc4 data
    python reproduce_paper.py data out

DATA may also be a directory of the plain tables posteriors.h5 and injections.h5, which are not
taken for the official release. The same command continues a stopped analysis.
"""

import argparse
from pathlib import Path

import numpy as np

import fasttri
from fasttri.results.estimates import band, compute_thinning, estimate
from fasttri.results.evolution import compute_time_slope, rate_ratio
from fasttri.results.formatting import format_interval, format_probability
from fasttri.results.mass_statistics import measure_peak
from fasttri.results.prior import Prior
from fasttri.results.profiles import profile
from fasttri.results.summary import n_parameters

EXAMPLES = Path(__file__).parent
#: Each run's config, the mass of its heavy peak, and the paper's probability of a rise there.
RUNS = {
    "paper": ("gwtc4.toml", 63, "98%"),
    "additive": ("variants/additive.toml", 63, "not run"),
    "single_power_law": ("variants/single_power_law.toml", 63, "94%"),
    "variance_0.8": ("variants/variance_0.8.toml", 63, "unchanged"),
    "variance_1.2": ("variants/variance_1.2.toml", 63, "95%"),
    "low_weights": ("variants/low_weights.toml", 63, "94%"),
    "primary_mass": ("variants/primary_mass.toml", 35, "95%"),
}
#: The paper's figures, by the run and the name of the report's figure.
FIGURES = {
    2: ("paper", "evolution"),
    3: ("paper", "map"),
    4: ("paper", "history"),
    5: ("paper", "laws"),
    6: ("primary_mass", "evolution"),
}


def load_data_settings(directory):
    if (directory / "run.toml").exists():
        return fasttri.Config.load(directory / "run.toml").data
    paths = {"events": directory / "posteriors.h5", "injections": directory / "injections.h5"}
    return fasttri.Config.parse({"data": {k: str(p.absolute()) for k, p in paths.items()}}).data


def measure_peak_near(result, mass, redshift):
    """Measure a peak within a factor of 1.4 of `mass`, on the run's mass axis."""
    name, masses = next(iter(result.axes)), np.geomspace(mass / 1.4, mass * 1.4, 25)
    curves = [x.distribution(name, masses, redshift) for x in (result, Prior(result, 500))]
    return measure_peak(*curves, masses[[0, -1]])


def iterate_main_rows(result):
    """Yield each number that the paper states of its main run: name, its value, and ours."""

    def format_draws(draws):
        return format_interval(band(draws)._asdict())

    thin = compute_thinning(result, 4000)
    yield "Free nodes", "17 (6 to 42)", format_draws(result.n_nodes)
    yield "Parameters of the surface", "56 (23 to 131)", format_draws(n_parameters(result))
    position = measure_peak_near(result, 20, 0.2).position
    yield "The light peak at z = 0.2, in M☉", "about 20", format_interval(position._asdict())
    for redshift, stated in ((0.2, "no evidence"), (1.0, "an excess")):
        peak = measure_peak_near(result, 70, redshift)
        text = f"{peak.probability.value:.1%} of draws; prior {peak.prior_probability:.0%}"
        yield f"A peak near 70 M☉ at z = {redshift:g}", stated, text
    rise = estimate(rate_ratio(result, mass=70, thin=thin) > 1)._asdict()
    yield "Probability of a rise at 70 M☉", "at least 95%", format_probability(rise)
    divergence = profile(result, {"total_mass": 70, "redshift": 1.0}).divergence
    yield "Divergence from the prior at 70 M☉ and z = 1", "about 2.5", f"{divergence:.1f}"
    for redshifts, stated in (((0.2, 0.6), "about −1"), ((0.6, 1.0), "about −4")):
        name = "Slope of ln R in ln t at 63 M☉, z = {:g} to {:g}".format(*redshifts)
        yield name, stated, format_draws(compute_time_slope(result, redshifts, 63, thin))


def format_table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_tables(results):
    columns = [list(iterate_main_rows(results[name])) for name in ("paper", "additive")]
    main_rows = [(*row, other[-1]) for row, other in zip(*columns, strict=True)]
    rise_rows = []
    for name, result in results.items():
        _, mass, stated = RUNS[name]
        rises = rate_ratio(result, mass=mass, thin=compute_thinning(result, 4000)) > 1
        peak = measure_peak_near(result, mass * 70 / 63 if mass > 50 else mass, 0.2)
        rise_rows.append([
            name + " (NOT CONVERGED)" * (not result.converged),
            stated,
            format_probability(estimate(rises)._asdict()),
            f"{peak.probability.value:.1%}",
            format_interval(band(result.n_nodes)._asdict()),
        ])  # fmt: skip
    main_heading = ["", "The paper", "Its surface", "The additive surface"]
    rise_heading = ["Run", "Rise in the paper", "Rise here", "Heavy peak at z = 0.2", "Nodes"]
    return f"{format_table(main_heading, main_rows)}\n{format_table(rise_heading, rise_rows)}"


def main(data_directory, output_directory, **sampler):
    data, results = load_data_settings(data_directory), {}
    for name, (path, mass, _) in RUNS.items():
        config = fasttri.Config.load(EXAMPLES / path).model_copy(update={"data": data})
        results[name] = fasttri.run(config, output_directory / name, **sampler)
        if name in ("paper", "additive", "primary_mass"):
            fasttri.report(results[name], mass=mass)
    for number, (name, figure) in FIGURES.items():
        contents = (output_directory / name / "figures" / f"{figure}.pdf").read_bytes()
        (output_directory / f"figure_{number}.pdf").write_bytes(contents)
    text = format_tables(results)
    if not (data_directory / "run.toml").exists():
        text = f"These are not the official data of GWTC-4.0.\n\n{text}"
    (output_directory / "numbers.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--target-ess", type=int, default=400)
    main(**vars(parser.parse_args()))
