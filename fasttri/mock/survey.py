"""Simulation of a catalogue and its injections from a known population."""

from numbers import Real

import numpy as np

from fasttri.data.tables import Catalog, Event, Injections
from fasttri.errors import FasttriError
from fasttri.limits import check_limit
from fasttri.mock.detector import draw_injections, simulate_posterior_samples
from fasttri.mock.truth import Truth
from fasttri.model.population import Population
from fasttri.model.variables import select_rows

_BATCH_SIZE = 100_000
#: The found signals per event in the resampling pool, so that duplicates are rare.
_CANDIDATES_PER_EVENT = 1000
_MIN_CANDIDATES = 200_000
_MAX_CANDIDATES = 5_000_000


def _validate_count(name: str, value: float) -> int:
    if not (isinstance(value, Real) and value >= 1 and float(value).is_integer()):
        raise FasttriError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)


def draw_found_injections(
    rng: np.random.Generator, model: Population, n_found: int
) -> tuple[dict[str, np.ndarray], float]:
    """Draw injections until `n_found` are found within the bounds of `model`.

    Returns
    -------
    columns : dict of ndarray of shape (n_found,)
        The found injections.
    total_generated : float
        The number of generated injections that they correspond to.
    """
    batches, count = [], 0
    while count < n_found:
        batch = draw_injections(rng, _BATCH_SIZE)
        batches.append(select_rows(batch, model.compute_support_mask(batch)))
        count += len(batches[-1]["prior"])
        if not count:
            raise FasttriError(
                f"The mock detector finds nothing within the bounds {model.get_ranges()}."
            )
    names = list(batches[0])
    columns = {
        name: np.concatenate([batch.pop(name) for batch in batches])[:n_found] for name in names
    }
    return columns, _BATCH_SIZE * len(batches) * n_found / count


def resample_detections(
    rng: np.random.Generator, expected_counts: np.ndarray, n_events: int | None
) -> tuple[np.ndarray, float]:
    """Resample detections from found injections, with replacement.

    Parameters
    ----------
    rng
        The random number generator.
    expected_counts
        The expected number of detections of each injection, of shape (n_found,).
    n_events
        The number of detections, or None for a Poisson draw.

    Returns
    -------
    indices : ndarray of shape (n_events,)
        The selected injections.
    time_factor : float
        The factor on the analysis time at which `n_events` are expected; 1 for a Poisson draw.
    """
    if not (total := expected_counts.sum()):
        raise FasttriError("The rate is zero at every found injection.")
    count = rng.poisson(total) if n_events is None else n_events
    check_limit("events", count)
    time_factor = 1.0 if n_events is None else n_events / total
    return rng.choice(len(expected_counts), count, p=expected_counts / total), time_factor


def simulate(
    truth: Truth | None = None,
    n_events: int | None = 153,
    n_samples: int = 4000,
    n_injections: int = 1_000_000,
    analysis_time: float = 1.0,
    seed: int | np.random.Generator = 1,
) -> Catalog:
    """Simulate a mock survey with the toy detector.

    Parameters
    ----------
    truth
        The population. Default: one with a high-mass peak that grows with redshift.
    n_events
        The number of detections. The analysis time is scaled so that a volumetric rate gives this
        number. If None, the number is a Poisson draw for `analysis_time`.
    n_samples
        The number of posterior samples per event.
    n_injections
        The number of found injections.
    analysis_time
        The duration of the survey in years, before any scaling.
    seed
        The random seed, or a generator.

    Returns
    -------
    Catalog
        The events and the found injections.
    """
    truth = truth or Truth.from_rate()
    n_events = None if n_events is None else _validate_count("n_events", n_events)
    n_samples, n_injections = (
        _validate_count("n_samples", n_samples),
        _validate_count("n_injections", n_injections),
    )
    if not isinstance(truth, Truth):
        raise FasttriError(
            f"truth must be a Truth; got {type(truth).__name__}. "
            "Create one from a rate function with Truth.from_rate."
        )
    if not (isinstance(analysis_time, Real) and 0 < analysis_time < np.inf):
        raise FasttriError(
            f"analysis_time must be a finite number of years above 0; got {analysis_time!r}."
        )
    check_limit("events", n_events or 0)
    check_limit("samples", (n_events or 1) * n_samples)
    check_limit("injections", n_injections)
    rng = np.random.default_rng(seed)
    n_candidates = np.clip(
        _CANDIDATES_PER_EVENT * (n_events or 0), _MIN_CANDIDATES, _MAX_CANDIDATES
    )
    candidates, n_drawn = draw_found_injections(rng, truth.model, n_candidates)
    expected_counts = truth.counts_over_prior(candidates, analysis_time) / n_drawn
    selected_indices, time_factor = resample_detections(rng, expected_counts, n_events)
    events = [
        Event(
            f"mock_{index:03d}",
            simulate_posterior_samples(rng, select_rows(candidates, row_index[None]), n_samples),
        )
        for index, row_index in enumerate(selected_indices)
    ]
    found, total_generated = draw_found_injections(rng, truth.model, n_injections)
    del found["snr_ratio"]
    return Catalog(events, Injections(found, total_generated, analysis_time * time_factor))
