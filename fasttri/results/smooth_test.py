"""Score tests of whether the events are distributed as the model's detections are.

Let h be a function of a binary's variables with a mean of 0 among the predicted detections. If the
model is right, each event's posterior mean of h under the population has an expectation of 0 too.
Here h is a Legendre polynomial of a variable's rank, or a product of two (Neyman's smooth test).
This stays powerful for spins, whose single samples mostly follow the population that is assumed.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.stats import chi2

#: The degrees of the two polynomials of a pair: a trend in the mean, and in either width.
_PAIR_DEGREES = ((1, 1), (2, 1), (1, 2))
_DEGREE = 3
#: Spins are measured well in only a few events, which a catalogue may lack by chance. So the
#: scatter includes that of this many more events, measured exactly.
_PSEUDO_EVENT_COUNT = 4.0
_KNOTS = np.linspace(0, 1, 201)


def _compute_p_value(observed: np.ndarray, predicted: np.ndarray, noise: float) -> float:
    """Compute the p-value from k functions, of shapes (events, samples, k) and (detections, k)."""
    offsets = observed.mean(axis=1) - predicted.mean(axis=0)
    # The scatter is taken about 0, so that a few outliers cannot make a misfit by themselves.
    pseudo_count = _PSEUDO_EVENT_COUNT + len(offsets) ** 2 * noise
    covariance = offsets.T @ offsets + pseudo_count * np.cov(predicted.T)
    total = offsets.sum(axis=0)
    return float(chi2.sf(total @ np.linalg.pinv(covariance) @ total, len(total)))


def compute_smooth_p_values(
    observed: Mapping[str, np.ndarray],
    predicted: Mapping[str, np.ndarray],
    paired: Sequence[str],
    noise: float,
) -> dict[str, float]:
    """Apply the smooth test to each variable and to pairs of variables.

    Parameters
    ----------
    observed
        Values reweighted to the population, of shape (events, samples), by variable.
    predicted
        Values of the predicted detections, by variable.
    paired
        The variables whose pairs are tested.
    noise
        The inverse effective sample size of the predicted detections.

    Returns
    -------
    dict
        p-values by variable, and by "first:second" for pairs.
    """
    bases = {}
    for name, values in predicted.items():
        knots = np.quantile(values, _KNOTS)
        ranks = (np.interp(array, knots, 2 * _KNOTS - 1) for array in (observed[name], values))
        bases[name] = [legvander(array, _DEGREE) for array in ranks]
    p_values = {
        name: _compute_p_value(a[..., 1:], b[..., 1:], noise) for name, (a, b) in bases.items()
    }
    first, second = np.transpose(_PAIR_DEGREES)
    for pair in itertools.combinations(paired, 2):
        basis_pairs = zip(bases[pair[0]], bases[pair[1]], strict=True)
        observed_basis, predicted_basis = (a[..., first] * b[..., second] for a, b in basis_pairs)
        p_values[":".join(pair)] = _compute_p_value(observed_basis, predicted_basis, noise)
    return p_values
