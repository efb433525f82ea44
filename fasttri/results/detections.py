"""Posterior predictive check of the detected events.

Take one posterior draw, and from each event one sample reweighted to it. If the model is right,
those samples are independent draws from the detections that it predicts, so a Kolmogorov-Smirnov
test of them has a uniform p-value. Twice the median of such p-values is a valid p-value too,
however they depend on each other. `smooth_test.py` adds tests of every variable and of pairs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import ks_2samp, poisson

from fasttri.data.tables import COLUMNS, Catalog
from fasttri.data.weights import APPLIED_WEIGHT_COLUMN, resample_systematic
from fasttri.likelihood.likelihood import Likelihood
from fasttri.likelihood.packing import PackedData
from fasttri.model.variables import BINARY_VARIABLES, SPINS, Columns, compute_variable, select_rows
from fasttri.results.axes import get_main_variables, get_ordered_axes
from fasttri.results.estimates import Band, compute_thinning
from fasttri.results.posterior import Posterior
from fasttri.results.smooth_test import compute_smooth_p_values

#: A p-value below this fails the check. There are up to 20, so under 2% of correct models fail.
MIN_P_VALUE = 0.001
_DRAW_COUNT = 128
#: Predicted detections for each draw: this many per event, and this many at least.
_PREDICTED_PER_EVENT, _MIN_PREDICTED_COUNT = 4, 1500
#: The smooth test takes this many samples of each event, and as many predicted detections again.
_TESTED_PER_EVENT, _MIN_TESTED_COUNT = 400, 50_000
_QUANTILES = [0.05, 0.5, 0.95]


@dataclass(frozen=True, repr=False)
class Detections:
    """Arrays begin with (chains, draws), for every `thin`-th draw, and are keyed by variable."""

    catalog: Catalog
    thin: int
    #: One reweighted sample of each event.
    observed: dict[str, np.ndarray]
    #: A catalogue of as many detections, drawn from the model.
    predicted: dict[str, np.ndarray]
    #: Each draw's p-value of each variable; for a uniform prior also of the `number of events`.
    draw_p_values: dict[str, np.ndarray]
    #: The p-values of `smooth_p_values`, for each variable and pair.
    smooth_p_values: dict[str, float]
    #: The fraction of each event's samples that lies outside the model, and so has no weight.
    outside: dict[str, float]
    #: For each event, the weight of each sample under the population. They add up to 1.
    sample_weights: dict[str, np.ndarray]
    #: Each found injection's mean contribution to the variance of ln L. The selection variance is
    #: their sum minus N_det² / N_gen, where on a smooth surface N_det is the number of events.
    injection_variances: np.ndarray
    #: Whether the catalogue and model give the stored ln L again.
    reproduced: bool

    @property
    def p_values(self) -> dict[str, float]:
        """The combined p-values by name; under the model, P(p <= x) <= x for each."""
        combined = dict(self.smooth_p_values)
        for name, draws in self.draw_p_values.items():
            median_p_value = 2 * float(np.median(draws))
            combined[name] = min(
                2 * min(median_p_value, combined[name]) if name in combined else median_p_value, 1.0
            )
        return combined

    def __repr__(self) -> str:
        return f"Detections(misfits: {', '.join(self.misfits) or 'none'})"

    @property
    def misfits(self) -> list[str]:
        """The names whose p-value is below `MIN_P_VALUE`."""
        return [name for name, p in self.p_values.items() if p < MIN_P_VALUE]


def detections(result: Posterior, thin: int | None = None) -> Detections:
    """Run the posterior predictive check.

    Parameters
    ----------
    result
        The posterior draws.
    thin
        Use every `thin`-th draw; by default about 128 draws are used.

    Returns
    -------
    Detections
        The reweighted events, predicted detections and p-values.
    """
    thin, catalog = thin or compute_thinning(result, _DRAW_COUNT), result.catalog()
    likelihood, rng = Likelihood(catalog, result.model), np.random.default_rng(0)
    data, n_events = likelihood.data, len(catalog.events)
    n_predicted = max(_PREDICTED_PER_EVENT * n_events, _MIN_PREDICTED_COUNT)
    groups = np.concatenate([np.arange(n_events), np.full(n_predicted, n_events)])
    found, sums = data.get_block_slice(n_events), np.zeros(data.arrays["source"].shape)
    detected = np.zeros(sums[found].shape)
    sampled_rows, evaluations, smooth = [], [], result.model.surface.is_smooth
    for chain, draw in result.indices(thin):
        hyper = result.state(chain, draw)[2]
        evaluation, row_weights = likelihood.row_shares(result.vertices(chain, draw), hyper)
        sampled_rows.append(_sample_rows(data, row_weights, groups, rng))
        evaluations.append((evaluation.log_likelihood, evaluation.n_detected))
        detected += row_weights[found]
        row_weights[found] *= n_events if smooth else evaluation.n_detected
        row_weights[found] **= 2
        sums += row_weights

    shape = result.thinned_shape(thin)
    rows = np.reshape(sampled_rows, (*shape, -1))
    log_likelihood, n_detected = np.transpose(evaluations).reshape(2, *shape)
    tables = [event.columns for event in catalog.events] + [catalog.injections.columns]
    means = [
        np.bincount(
            data.arrays["source"][data.get_block_slice(group)].ravel(),
            sums[data.get_block_slice(group)].ravel() / len(sampled_rows),
            len(table["prior"]),
        )
        for group, table in enumerate(tables)
    ]

    observed, predicted, p_values = {}, {}, {}
    event_samples = _gather_rows(tables[:-1], np.moveaxis(rows[..., :n_events], 2, 0))
    expected = select_rows(tables[-1], rows[..., n_events:])
    for name in dict.fromkeys([*get_ordered_axes(result), *BINARY_VARIABLES]):
        observed[name], reference = (
            np.moveaxis(compute_variable(name, event_samples), 0, 2),
            compute_variable(name, expected),
        )
        predicted[name] = reference[..., :n_events]
        if name in result.model.get_ranges():
            p_values[name] = ks_2samp(observed[name], reference, axis=-1, method="asymp").pvalue
    if not smooth:  # a flat-prior intercept matches the count whatever the model
        tails = poisson.cdf(n_events, n_detected), poisson.sf(n_events - 1, n_detected)
        p_values["number of events"] = np.minimum(2 * np.minimum(*tails), 1)
    weights = dict(zip(result.event_names, means[:-1], strict=True))
    reproduced = np.allclose(log_likelihood, result.log_likelihood[:, ::thin], rtol=0, atol=0.01)
    found_weights = np.bincount(
        data.arrays["source"][found].ravel(), detected.ravel() / len(sampled_rows), len(means[-1])
    )
    smooth_results = _run_smooth_test(result, tables, [*means[:-1], found_weights])
    outside = {
        event.name: np.average(
            ~result.model.compute_support_mask(columns), weights=columns.get(APPLIED_WEIGHT_COLUMN)
        )
        for event, columns in zip(catalog.events, tables, strict=False)
    }
    return Detections(
        catalog,
        thin,
        observed,
        predicted,
        p_values,
        smooth_results,
        outside,
        weights,
        means[-1],
        reproduced,
    )


def _gather_rows(tables: Sequence[Columns], rows: Iterable[np.ndarray]) -> Columns:
    """Stack the selected `rows` of each table along a new first dimension."""
    pairs = list(zip(tables, rows, strict=True))
    return {name: np.array([table[name][indices] for table, indices in pairs]) for name in COLUMNS}


def _run_smooth_test(
    result: Posterior, tables: Sequence[Columns], weights: Sequence[np.ndarray]
) -> dict[str, float]:
    """Run the smooth test from each row's mean normalised weight; injections come last."""
    event_samples = _gather_rows(
        tables[:-1], (resample_systematic(w, _TESTED_PER_EVENT) for w in weights[:-1])
    )
    size = max(_TESTED_PER_EVENT * len(tables), _MIN_TESTED_COUNT)
    expected, names = (
        select_rows(tables[-1], resample_systematic(weights[-1], size)),
        get_main_variables(result),
    )
    observed, predicted = (
        {name: compute_variable(name, columns) for name in (*names, *SPINS)}
        for columns in (event_samples, expected)
    )
    return compute_smooth_p_values(
        observed, predicted, [*names, "a_1"], np.sum(weights[-1] ** 2) + 1 / size
    )


def compute_event_intervals(
    result: Posterior, predictive_check: Detections, name: str
) -> tuple[Band, Band]:
    """Compute each event's median and 90% interval in one variable.

    Parameters
    ----------
    result
        The posterior draws.
    predictive_check
        The output of `detections`.
    name
        The variable.

    Returns
    -------
    original, reweighted
        Quantiles of shape (events,), before and after reweighting to the population.
    """
    original: list[np.ndarray] = []
    reweighted: list[np.ndarray] = []
    for event in predictive_check.catalog.events:
        values, weights = (
            result.model.compute_variable(name, event.columns),
            predictive_check.sample_weights[event.name],
        )
        for bands, sample_weights in (
            (original, event.columns.get(APPLIED_WEIGHT_COLUMN)),
            (reweighted, weights),
        ):
            bands.append(
                np.quantile(values, _QUANTILES, weights=sample_weights, method="inverted_cdf")
            )
    return Band(*np.transpose(original)), Band(*np.transpose(reweighted))


def _sample_rows(
    data: PackedData, row_weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample one row for each of `groups` by weight: first a block, then a row within it."""
    block_cdf = np.cumsum(np.einsum("ij->i", row_weights))  # each group adds 1
    blocks = np.searchsorted(block_cdf, groups + rng.random(len(groups)))
    blocks = np.clip(blocks, data.starts[groups], data.starts[groups + 1] - 1)
    row_cdf = np.cumsum(row_weights[blocks], axis=1)
    rows = (row_cdf < row_cdf[:, -1:] * rng.random((len(groups), 1))).sum(axis=1)
    return data.arrays["source"][blocks, rows]
