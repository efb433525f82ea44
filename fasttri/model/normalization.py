"""Check that users' factors integrate to 1, without which exp(surface) is not the rate."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy  # loads scipy.stats on first use, which takes half a second

from fasttri.errors import FasttriError
from fasttri.model.population import Population
from fasttri.model.variables import (
    BINARY_VARIABLES,
    SPINS,
    VARIABLES,
    compute_joint_mask,
    compute_mass_per_primary,
    get_column,
)

_POINT_COUNT = 2**16
#: Combinations of hyperparameters and conditioning variables that are tried.
_TRIAL_COUNT = 16
_TOLERANCE = 0.01
#: With a smaller effective sample size, a narrow density says too little of its integral.
_MIN_EFFECTIVE_SIZE = 200


def _get_bounds(model: Population) -> dict[str, tuple[float, float]]:
    """Return the range of each independent variable of the model."""
    names = [model.settings.mass_variable, "redshift", "mass_ratio", *model.derived_spins, *SPINS]
    ranges, assumed = model.get_populated_ranges(), model.get_assumed_variables()
    return {n: ranges.get(n, VARIABLES[n].domain) for n in names if n not in assumed}


def _get_integrated_variables(model: Population) -> list[str]:
    """Return the variables whose distribution no axis and no built-in model gives."""
    models = [builtin for builtin in model.builtin if builtin.name != "uniform"]
    covered = {*model.settings.axes, *(name for builtin in models for name in builtin.columns)}
    covered |= {"mass_ratio"} if "mass_2" in covered else set()
    return [name for name in _get_bounds(model) if name not in covered]


def _evaluate_factors(
    model: Population, table: dict[str, np.ndarray], hyper: Mapping[str, float]
) -> np.ndarray:
    mass = model.settings.mass_variable
    table = table | {"mass_1": table[mass] / compute_mass_per_primary(mass, table["mass_ratio"])}
    density = np.ones(_POINT_COUNT) * compute_joint_mask({n: table[n] for n in model.derived_spins})
    if mass in _get_integrated_variables(model):
        density *= model.compute_sampled_limit_mask(table, hyper)
    for factor in model.factors:
        columns = {name: get_column(name, table) for name in factor.columns}
        density *= factor.compute_density(columns, hyper)
    return density


def check_normalization(model: Population, draws: Sequence[np.ndarray] = ()) -> None:
    """Raise if the product of the user's factors measurably fails to integrate to 1.

    Factors that read a column with no known range are not checked. A model of gwpopulation may
    reach beyond the population's bounds in a part of its prior. So a deficit of its integral is
    sought only in `draws`, which are posterior draws of the sampled hyperparameters.
    """
    model.check_traced_factors()  # the functions that are integrated must be those that are sampled
    known = set(BINARY_VARIABLES) - model.get_assumed_variables()
    if not model.factors or any(set(factor.columns) - known for factor in model.factors):
        return
    bounds, names = _get_bounds(model), _get_integrated_variables(model)
    rng = np.random.default_rng(0)
    uniforms = scipy.stats.qmc.Sobol(max(len(names), 1), seed=0).random(_POINT_COUNT).T
    points = {n: np.interp(u, (0, 1), bounds[n]) for n, u in zip(names, uniforms, strict=False)}
    volume = np.prod([np.ptp(bounds[name]) for name in names])
    has_own_support = any(factor.is_from_gwpopulation for factor in model.factors)
    for trial in range(_TRIAL_COUNT):
        point = model.hyperprior.draw_points(1, rng)[0] if trial else model.get_initial_hyper()
        if has_own_support and len(draws):
            point = draws[trial * len(draws) // _TRIAL_COUNT]
        hyper = model.build_hyper_dict(point)
        given = {name: rng.uniform(*bounds[name]) for name in bounds if name not in names}
        if (mass := model.settings.mass_variable) in given:  # densities are cut off at low masses
            given[mass] = np.interp(((trial + 0.5) / _TRIAL_COUNT) ** 2, (0, 1), bounds[mass])
        table = points | {name: np.full(_POINT_COUNT, value) for name, value in given.items()}
        density = _evaluate_factors(model, table, hyper) * volume
        integral, error = density.mean(), density.std() / np.sqrt(_POINT_COUNT)
        is_measured = density.sum() ** 2 > _MIN_EFFECTIVE_SIZE * np.sum(density**2)
        is_measured |= len(names) <= 1 and not density.any()
        is_measured &= integral > 1 or len(draws) > 0 or not has_own_support
        if is_measured and abs(integral - 1) > _TOLERANCE + 4 * error:
            state = {name: hyper[name] for factor in model.factors for name in factor.priors}
            state |= {name: value for name, value in given.items() if name == mass}
            at = ", ".join(f"{name} = {value:.3g}" for name, value in state.items())
            over = ", ".join(f"{n} in [{bounds[n][0]:g}, {bounds[n][1]:g}]" for n in names)
            raise FasttriError(
                f"Your factors are not normalised, so rates would be wrong: their integral over "
                f"{over or 'no variable'} is {integral:.3g}, not 1{f', at {at}' if at else ''}. "
                "Divide each by its integral over the variables that it models, and narrow the "
                "axes to where that integral is above 0."
                + " If the model reaches beyond those ranges, widen model.support."
                * has_own_support
            )
