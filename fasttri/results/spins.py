"""Importance sampling of the component spins of given binaries, under one posterior draw."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fasttri.model.distributions.base import Hyper
from fasttri.model.distributions.samplers import Sampler, TabulatedSampler, draw_within
from fasttri.model.population import Population
from fasttri.model.precessing_spin import compute_secondary_coefficient
from fasttri.model.variables import DERIVED_SPINS, SPINS, VARIABLES, get_column
from fasttri.results.axes import Interval
from fasttri.results.population_sampler import Table, get_population_model, is_spin_factor
from fasttri.results.posterior import Posterior

#: Uniform variates per binary: four spins, a mixture component, a proposal, and either a
#: chi_eff or the body that sets chi_p.
UNIFORM_COUNT = 7
#: With a component spin as an axis, a density in a derived spin is a mean over this distance.
_WINDOW_HALF_WIDTH = 0.0125
_MIN_CHI_P = 1e-6


def _create_samplers(
    model: Population, hyper: Hyper, component_uniforms: np.ndarray
) -> tuple[dict[str, Sampler], float]:
    """Return each spin's sampler, and the volume of those that no built-in model describes."""
    samplers: dict[str, Sampler] = {}
    for builtin in model.builtin:
        if set(builtin.columns) <= set(SPINS):
            sampler = builtin.create_sampler(hyper, component_uniforms)
            samplers |= dict.fromkeys(builtin.columns, sampler)
    unmodelled = [name for name in SPINS if name not in (*samplers, *model.spin_axes)]
    domains = {name: np.array(VARIABLES[name].domain) for name in unmodelled}
    samplers |= {name: TabulatedSampler(domain, np.ones(2)) for name, domain in domains.items()}
    return samplers, float(np.prod([np.ptp(domain) for domain in domains.values()]))


def _draw_parametric_spins(
    samplers: Mapping[str, Sampler],
    mass_ratio: np.ndarray,
    uniforms: np.ndarray,
    fixed: Table,
    within: Mapping[str, Interval],
) -> tuple[Table, np.ndarray]:
    bounds = {name: within.get(name, (-1.0, 1.0)) for name in (*SPINS, "chi_eff")}
    spins, weights = dict(fixed), {}

    def compute_density(name: str, values: np.ndarray) -> np.ndarray:
        low, high = bounds[name]
        return samplers[name].compute_density(values) * ((values >= low) & (values <= high))

    for name, values in zip(SPINS, uniforms, strict=False):
        if name not in samplers:
            continue  # it is an axis
        if name in fixed:
            weights[name] = compute_density(name, fixed[name])
        else:
            spins[name], weights[name] = draw_within(samplers[name], values, *bounds[name])
    low, high = np.clip(bounds["chi_eff"], -1, 1)
    if "chi_eff" in fixed:
        weights["chi_eff"] = (fixed["chi_eff"] >= low) & (fixed["chi_eff"] <= high)
    elif "chi_eff" in within:
        spins["chi_eff"], weights["chi_eff"] = low + uniforms[6] * (high - low), high - low
    if "chi_eff" in spins:
        # One body's a * cos(tilt) follows from chi_eff. Either factor is solved for, and the two
        # proposals are combined by the balance heuristic, so either density may be narrow.
        body, other = (2, 1) if fixed.keys() & {"a_1", "cos_tilt_1"} else (1, 2)
        fractions = {1: 1 / (1 + mass_ratio), 2: mass_ratio / (1 + mass_ratio)}
        other_part = fractions[other] * spins[f"a_{other}"] * spins[f"cos_tilt_{other}"]
        aligned = (spins["chi_eff"] - other_part) / fractions[body]
        names, solves_tilt = (f"a_{body}", f"cos_tilt_{body}"), uniforms[5] < 0.5
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            solved = aligned / np.where(solves_tilt, spins[names[0]], spins[names[1]])
            numerator, denominator = 2 / fractions[body], 0.0
            for name, is_solved in zip(names, (~solves_tilt, solves_tilt), strict=True):
                values = np.where(is_solved, solved, spins[name])
                density = compute_density(name, values)
                numerator = numerator * density
                denominator = denominator + np.abs(values) * density / weights.pop(name)
                spins[name] = np.clip(values, *VARIABLES[name].domain)
            weights["solved"] = np.where(numerator > 0, numerator / denominator, 0.0)
    product = np.ones(1)
    for weight in weights.values():
        product = product * weight
    return spins, product


def _draw_spins_at_chi_p(
    samplers: Mapping[str, Sampler], mass_ratio: np.ndarray, uniforms: np.ndarray, chi_p: np.ndarray
) -> tuple[Table, np.ndarray]:
    """Return spins that have `chi_p`, and weights whose mean is its density."""
    spins = {n: samplers[n].compute_quantiles(u) for n, u in zip(SPINS, uniforms, strict=False)}
    # One body's a * sin(tilt) follows from chi_p. As for chi_eff, either factor is solved for.
    is_primary, secondary = uniforms[6] < 0.5, compute_secondary_coefficient(mass_ratio)
    coefficient = np.where(is_primary, 1.0, secondary)
    magnitude, cosine = (
        np.where(is_primary, spins[f"{n}_1"], spins[f"{n}_2"]) for n in ("a", "cos_tilt")
    )
    in_plane, solves_tilt = np.maximum(chi_p, _MIN_CHI_P) / coefficient, uniforms[5] < 0.5
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        sine = np.where(solves_tilt, in_plane / magnitude, np.sqrt(1 - cosine**2))
        magnitude = np.where(solves_tilt, magnitude, in_plane / sine)
        solved_cosine = np.sqrt(np.maximum(1 - sine**2, 0)) * np.where(uniforms[5] < 0.25, -1, 1)
        cosine = np.where(solves_tilt, solved_cosine, cosine)
        # Both bodies have the same distribution. Each term is one proposal's inverse weight.
        inverse = sine / samplers["a_1"].compute_density(magnitude)
        inverse += (
            magnitude * np.abs(cosine) / (2 * sine * samplers["cos_tilt_1"].compute_density(cosine))
        )
        weights = np.where((sine <= 1) & (inverse > 0), 4 / (coefficient * inverse), 0.0)
    for body, is_solved in ((1, is_primary), (2, ~is_primary)):
        spins[f"a_{body}"] = np.where(is_solved, np.minimum(magnitude, 1), spins[f"a_{body}"])
        spins[f"cos_tilt_{body}"] = np.where(is_solved, cosine, spins[f"cos_tilt_{body}"])
    actual = get_column("chi_p", spins | {"mass_ratio": mass_ratio})
    is_maximum = actual <= np.maximum(chi_p, _MIN_CHI_P) + 1e-9
    return spins | {"chi_p": chi_p}, weights * (is_maximum & (chi_p >= 0))


def _draw_modelled_spins(
    model: Population,
    table: Table,
    hyper: Hyper,
    uniforms: np.ndarray,
    fixed: Table,
    within: Mapping[str, Interval],
) -> tuple[Table, np.ndarray]:
    """Draw the component spins that are not axes. Conditions that no proposal meets are masks."""
    samplers, volume = _create_samplers(model, hyper, uniforms[4])
    if "chi_p" in fixed and not model.spin_axes:
        spins, weights = _draw_spins_at_chi_p(
            samplers, table["mass_ratio"], uniforms, fixed["chi_p"]
        )
        masked, fixed = set(within), {}
    else:
        masked = set(DERIVED_SPINS) if model.spin_axes else {"chi_p"}
        solved_fixed = {name: values for name, values in fixed.items() if name not in masked}
        solved_within = {name: bounds for name, bounds in within.items() if name not in masked}
        spins, weights = _draw_parametric_spins(
            samplers, table["mass_ratio"], uniforms, solved_fixed, solved_within
        )
    for name in masked & {*within, *fixed}:
        bounds: Any = within.get(name, (-np.inf, np.inf))
        values, (low, high) = get_column(name, table | spins), bounds
        if name in fixed:
            is_inside = (fixed[name] >= low) & (fixed[name] <= high)
            low, high = (
                np.clip(fixed[name] + offset, *VARIABLES[name].domain)
                for offset in (-_WINDOW_HALF_WIDTH, _WINDOW_HALF_WIDTH)
            )
            weights = weights * is_inside / np.where(high > low, high - low, np.inf)
        weights = weights * ((values >= low) & (values <= high))
    return spins, weights * volume


def add_spins(
    result: Posterior,
    table: Table,
    hyper: Hyper,
    uniforms: np.ndarray,
    fixed: Table | None = None,
    within: Mapping[str, Interval] | None = None,
) -> tuple[Table, np.ndarray]:
    """Add component spins to the binaries of `table`, whose last dimension has length n.

    Parameters
    ----------
    result, hyper
        A run, and the hyperparameters of one of its draws.
    uniforms
        Of shape (UNIFORM_COUNT, n).
    fixed
        Values of shape (m, 1) of at most one spin variable. The weights are densities in it.
    within
        Bounds of spin variables. The weights include their probability.

    Returns
    -------
    table, weights
        All have one shape. Without `fixed` or `within`, built-in models give weights of 1.
    """
    model = get_population_model(result)
    if prior := model.induced_prior:
        spins = dict(zip(SPINS, prior.draw_components(table, uniforms), strict=True))
        weights = np.ones(1)
    else:
        spins, weights = _draw_modelled_spins(
            model, table, hyper, uniforms, fixed or {}, within or {}
        )
    table = table | spins
    weights, *columns = np.broadcast_arrays(weights, *table.values())
    table = dict(zip(table, columns, strict=True))
    for factor in (factor for factor in model.factors if is_spin_factor(result, factor)):
        inputs = {name: get_column(name, table).ravel() for name in factor.columns}
        weights = weights * factor.compute_density(inputs, hyper).reshape(weights.shape)
    return table, weights
