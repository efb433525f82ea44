"""Synthetic binaries from the posterior, by importance resampling within each draw."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from fasttri.data.weights import resample_systematic
from fasttri.errors import FasttriError
from fasttri.limits import check_limit
from fasttri.model.variables import BINARY_VARIABLES, get_column, select_rows
from fasttri.results.axes import check_within, choose_default_redshifts, get_variable_bounds
from fasttri.results.estimates import compute_thinning
from fasttri.results.population_sampler import (
    PopulationSampler,
    Table,
    check_redshifts,
    get_population_model,
    is_spin_factor,
)
from fasttri.results.posterior import Posterior
from fasttri.results.quadrature import RandomizedSobol
from fasttri.results.spins import UNIFORM_COUNT, add_spins

_MAX_DRAW_COUNT = 500
#: A draw's binaries are resampled from this many candidates each, and this many at least.
_CANDIDATES_PER_BINARY, _MIN_CANDIDATE_COUNT = 4, 2048
#: The same for the spins, where a user's factor describes them.
_SPIN_CANDIDATES_PER_BINARY = 16


def binaries(
    result: Posterior, n: int, redshift: float | Sequence[float] | None = None, seed: int = 1
) -> Table:
    """Sample `n` synthetic binaries; see `DerivedPosterior.binaries` for the parameters."""
    model, rng = get_population_model(result), np.random.default_rng(seed)
    if not (isinstance(n, Real) and n >= 1 and float(n).is_integer()):
        raise FasttriError(f"n must be a whole number above 0, not {n!r}.")
    check_limit("binaries", int(n))
    if redshift is None:
        redshift = choose_default_redshifts(*get_variable_bounds(result, "redshift"))[0]
    redshifts = np.ravel(redshift).astype(float)
    if len(redshifts) == 1:
        check_redshifts(result, redshifts)
        sampler = PopulationSampler(result, {"redshift": redshifts}, {})
    elif len(redshifts) == 2 and redshifts[0] < redshifts[1]:
        check_within(result, "redshift", redshifts)
        sampler = PopulationSampler(result, {}, {"redshift": tuple(redshifts)})
    else:
        raise FasttriError(f"Give one redshift, or a range as (low, high), not {redshift}.")
    indices, batches = list(result.indices(compute_thinning(result, _MAX_DRAW_COUNT))), []
    counts = rng.multinomial(int(n), np.full(len(indices), 1 / len(indices)))
    candidate_count = max(_CANDIDATES_PER_BINARY * int(counts.max()), _MIN_CANDIDATE_COUNT)
    dimension_count = len(sampler.free_variables)
    sampler.adapt(RandomizedSobol(_MIN_CANDIDATE_COUNT, dimension_count))
    points = RandomizedSobol(1 << (candidate_count - 1).bit_length(), dimension_count)
    has_spin_factor = any(is_spin_factor(result, factor) for factor in model.factors)
    for index, count in zip(indices, counts, strict=True):
        if not count:
            continue
        candidates, (weights,) = sampler.draw_binaries(index, points.draw_points(rng))
        size = count
        if has_spin_factor:
            size = max(_SPIN_CANDIDATES_PER_BINARY * count, _MIN_CANDIDATE_COUNT)
        rows = resample_systematic(weights, size, rng.random())
        table = {name: values[0, rows] for name, values in candidates.items()}
        uniforms = rng.random((UNIFORM_COUNT, size))
        table, spin_weights = add_spins(result, table, result.named_hyper(*index), uniforms)
        if has_spin_factor:
            table = select_rows(table, resample_systematic(spin_weights, count, rng.random()))
        source = {"chain": index[0], "draw": index[1], "rate": weights.sum()}
        batches.append(table | {name: np.full(count, value) for name, value in source.items()})
    order = rng.permutation(int(n))
    table = {name: np.concatenate([batch[name] for batch in batches])[order] for name in batches[0]}
    return {name: get_column(name, table) for name in (*BINARY_VARIABLES, "chain", "draw", "rate")}
