"""The distributions that the built-in parametric factors imply: the paper's Figure 5."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fasttri.model.variables import compute_mass_per_primary
from fasttri.results.axes import check_within, create_axis_grid, get_variable_bounds
from fasttri.results.posterior import Posterior

_GRID_SIZE = 200
_DEFAULT_PRIMARY_MASS = 35.0


@dataclass(frozen=True)
class ParametricMarginal:
    """The density of the variable `name` at `values`, as (chains, draws, values)."""

    name: str
    values: np.ndarray
    densities: np.ndarray
    truth: np.ndarray | None
    #: What the density is conditional on.
    given: dict[str, float]


def laws(
    result: Posterior,
    mass: float | None = None,
    thin: int = 1,
    truth: Mapping[str, float] | None = None,
) -> dict[str, ParametricMarginal]:
    """Compute the marginal distributions of the built-in parametric factors.

    Parameters
    ----------
    result
        The posterior draws.
    mass
        The mass, in solar masses, on which the mass ratio is conditioned, since its lower bound
        depends on the mass.
    thin
        Use every `thin`-th draw.
    truth
        The true hyperparameters, if known.

    Returns
    -------
    dict
        An entry for each of `mass_1`, `mass_ratio`, `a_1`, `cos_tilt_1` and `chi_eff` that has a
        factor. If the primary's spin variable is an axis, the secondary's takes its entry.
    """
    hypers = [result.named_hyper(*index) for index in result.indices(thin)]
    is_truth_known = truth is not None and set(result.model.priors) <= set(truth)
    marginals = {}
    for model in sorted(result.model.builtin, key=lambda model: model.key != "mass"):
        if model.key == "redshift" or not model.parameters:
            continue  # the rates show the first, and the second is not inferred
        name, given = model.columns[0], model.get_marginal_condition()
        values = create_axis_grid(result, name, _GRID_SIZE)
        if model.key == "mass_ratio":
            values = np.linspace(0, 1, _GRID_SIZE + 1)[1:]
            mass = _get_default_mass(result, model.mass_variable) if mass is None else mass
            check_within(result, model.mass_variable, [mass])
            given = {model.mass_variable: mass}
        densities = [model.compute_marginal(values, hyper, mass) for hyper in hypers]
        marginals[name] = ParametricMarginal(
            name,
            values,
            np.reshape(densities, (result.n_chains, -1, len(values))),
            model.compute_marginal(values, truth, mass) if truth and is_truth_known else None,
            given,
        )
    return marginals


def _get_default_mass(result: Posterior, name: str) -> float:
    mass = round(_DEFAULT_PRIMARY_MASS * float(compute_mass_per_primary(name, np.array(1.0))))
    return float(np.clip(mass, *get_variable_bounds(result, name)))
