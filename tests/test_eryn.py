"""`fasttri.eryn_sampler` draws what a run draws, on any pool."""

import multiprocessing

import numpy as np
import pytest

import fasttri
from fasttri.results.estimates import estimate
from fasttri.sampling.ensemble import walker_state

POINTS = np.random.default_rng(2).beta(2, 5, 30)


def create_likelihood(surface, survey):
    if surface == "additive":
        return fasttri.Likelihood.from_arrays(survey.events, survey.injections, max_variance=3)
    mesh = {"weights": (-3, 6)} if surface == "paper" else {}
    return fasttri.Likelihood.from_points(POINTS, axes={"x": (0, 1)}, nodes=(0, 5), **mesh)


@pytest.mark.parametrize(
    ("surface", "ntemps"),
    [("paper", 1), pytest.param("smooth", 3, marks=pytest.mark.long), ("additive", 2)],
)
def test_it_matches_a_run_and_stores_true_values(surface, ntemps, survey):
    likelihood, n_steps = create_likelihood(surface, survey), 60 if surface == "additive" else 250
    sampler, start = fasttri.eryn_sampler(likelihood, 2, ntemps)
    last = sampler.run_mcmc(start, n_steps)
    for temperature, walker in np.ndindex(ntemps, 2):
        expected = likelihood(*walker_state(likelihood, last, walker, temperature))
        assert sampler.get_log_like()[-1, temperature, walker] == pytest.approx(expected, abs=1e-4)
    assert (sampler.backend.swaps_accepted > 0).all() and len(set(last.betas)) == ntemps
    run = fasttri.sample(likelihood, progress=False, chains=2, draws=n_steps, workers=1, seed=5)
    counts = sum(n for name, n in sampler.get_nleaves().items() if name.startswith("nodes"))
    for actual, reference in ((sampler.get_log_like(), run.log_likelihood), (counts, run.n_nodes)):
        first, second = estimate(actual[:, 0].T), estimate(reference)
        assert abs(first.value - second.value) < 4 * np.hypot(first.error, second.error)


def test_two_samplers_share_a_pool_and_draw_as_they_do_alone(survey):
    def draw_samples(pool):
        pairs = [
            fasttri.eryn_sampler(create_likelihood(s, survey), 2, 2, pool)
            for s in ("paper", "smooth")
        ]
        for sampler, start in pairs:
            sampler.run_mcmc(start, 3)
        return [sampler.run_mcmc(None, 3).log_like for sampler, _ in pairs]

    expected = draw_samples(None)
    with multiprocessing.Pool(2) as pool:
        np.testing.assert_array_equal(draw_samples(pool), expected)
