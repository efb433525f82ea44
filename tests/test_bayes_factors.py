"""Bennett's estimator, on log ratios whose Bayes factor is known in closed form."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fasttri.sampling.bayes_factors import combine_bayes_factors, estimate_bayes_factor
from fasttri.sampling.convergence import BayesFactor

AXES = ("x", "y")


def draw_log_ratios(factor, width, rng, correlation=0.0):
    """Normal log ratios on both sides, which satisfy Crooks's relation for `factor`."""
    noise = rng.standard_normal((5, 220)) * np.sqrt(1 - correlation**2)
    noise = width * lfilter([1], [1, -correlation], noise)[:, 20:]
    return np.log(factor) + width**2 / 2 + noise[:4], np.log(factor) - width**2 / 2 + noise[4:]


def compute_z_scores(factor, pairs):
    estimates = [estimate_bayes_factor(AXES, *pair) for pair in pairs]
    return np.array([np.log(e.bayes_factor / factor) * e.bayes_factor / e.error for e in estimates])


@pytest.mark.parametrize("factor", [1 / 30, 1, 30])
def test_errors_match_the_scatter_of_autocorrelated_jumps(factor, rng):
    pairs = [draw_log_ratios(factor, 2.0, rng, correlation=0.6) for _ in range(60)]
    z_scores = compute_z_scores(factor, pairs)
    assert abs(z_scores.mean()) < 0.45 and 0.7 < z_scores.std() < 1.3
    shuffled = [[rng.permuted(side, axis=1) for side in pair] for pair in pairs]
    assert compute_z_scores(factor, shuffled).std() > 1.3  # this hides the autocorrelation


def test_jumps_that_fail_the_cut_count_as_rejections(rng):
    removals, additions = draw_log_ratios(2.0, 1.0, rng)
    # The cut removes half of the full model's evidence, and a fifth of the reduced model's.
    additions[rng.random(additions.shape) < 0.5] = -np.inf
    removals[rng.random(removals.shape) < 0.2] = np.inf
    assert abs(compute_z_scores(2.0 * 0.5 / 0.8, [(removals, additions)])) < 3


@pytest.mark.parametrize("factor", [1e6, 1e30])
def test_evidence_too_strong_to_measure_is_a_bound(factor, rng):
    estimate = estimate_bayes_factor(AXES, *draw_log_ratios(factor, 3.0, rng))
    assert str(estimate) == "over 1000" and estimate.shortfall(400) < 1


def test_sides_without_overlap_give_neither_a_bound_nor_convergence(rng):
    estimate = estimate_bayes_factor(AXES, *draw_log_ratios(1.0, 12.0, rng))
    assert not estimate.is_lower_bound and estimate.shortfall(400) > 1


def test_a_reduced_model_outside_the_cut_gives_a_bound():
    infinite = np.full((2, 50), np.inf)
    assert str(estimate_bayes_factor(AXES, infinite, infinite)) == "over 1000"


def test_independent_estimates_combine_by_their_relative_variances():
    first, second = BayesFactor(AXES, 1.0, 0.1, False), BayesFactor(AXES, 32.0, 6.4, False)
    assert combine_bayes_factors(first, second)[1:3] == pytest.approx((2.0, 2 / np.sqrt(125)))
    missing, bound = BayesFactor(AXES, np.nan, np.inf, False), BayesFactor(AXES, 200.0, 0.0, True)
    assert combine_bayes_factors(first, missing) == combine_bayes_factors(missing, first) == first
    assert combine_bayes_factors(bound, BayesFactor(AXES, 900.0, 800.0, False)) == bound
