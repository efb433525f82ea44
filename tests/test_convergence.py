"""The verdict on many short chains, whose autocorrelation is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fasttri.sampling.convergence import compute_diagnostics

#: The autocorrelation time of `create_chains`.
AUTOCORRELATION_TIME = 3


def create_chains(rng, n_chains, n_draws):
    return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(n_chains, n_draws + 20)))[:, 20:]


def estimate_length_ratio(values):
    return compute_diagnostics({"x": values}).shortfall(400)


@pytest.mark.parametrize("n_chains", [4, 5, 32, 60])
def test_the_draws_of_all_chains_together_decide(n_chains, rng):
    long_chains, short_chains = (
        create_chains(rng, n_chains, total // n_chains) for total in (3000, 720)
    )
    assert estimate_length_ratio(long_chains) < 1 < estimate_length_ratio(short_chains)
    assert compute_diagnostics({"x": long_chains}).ess["x"] == pytest.approx(
        long_chains.size / AUTOCORRELATION_TIME, rel=0.3
    )


def test_one_chain_of_many_in_a_minor_mode_is_detected(rng):
    values = create_chains(rng, 32, 400)
    assert estimate_length_ratio(values) < 1
    values[5] += 4
    assert estimate_length_ratio(values) > 1 and estimate_length_ratio(values[:, :100]) > 1


def test_a_drift_that_all_chains_share_is_detected(rng):
    assert estimate_length_ratio(create_chains(rng, 32, 100) + np.linspace(1, 0, 100)) > 1
