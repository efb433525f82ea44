"""The hyperparameters' transition at a fixed surface, against direct sums over the prior."""

import dataclasses

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import fasttri
from fasttri.mock.survey import simulate
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.surrogates.hyper import HyperSurrogate
from fasttri.sampling.transitions import hyper
from fasttri.sampling.transitions.base import ChainContext
from fasttri.sampling.transitions.hyper_blocks import create_blocks
from fasttri.sampling.transitions.mixture import StudentMixture
from fasttri.sampling.transitions.proposal_fit import ProposalFitter, compute_prior_log_density

FIXED = {"q_cut": 0.7, "alpha_2": 0, "mu_chi": 0.2, "mu_spin": 0.5, "sigma_spin": 0.7}
FREE = {"alpha_1": (0, 6), "sigma_chi": (0.1, 1), "xi_spin": (0, 1)}


def test_candidate_selection_is_reversible_under_the_floored_weights(rng):
    weights, is_allowed = np.array([5, 1e-9, 1, 2, 9]), np.array([1, 1, 1, 1, 0], bool)
    expected = np.array([5, 0.4, 1, 2, 0])  # the floor is a quarter of the mean, 8 / 5
    flows = np.zeros((5, 5))
    for start in range(4):
        order = np.roll(np.arange(5), -start)
        for _ in range(2000):
            index, log_ratio = hyper.select_candidate(
                np.log(weights[order]), is_allowed[order], 0.25, rng
            )
            flows[start, order[index]] += expected[start] / 2000
            assert abs(log_ratio - np.log(expected[order[index]] / expected[start])) < 1e-8
    assert flows == pytest.approx(flows.T, abs=0.15)
    assert np.trace(flows) == pytest.approx(2 * 5 - expected.sum(), abs=0.2)


def test_mixture_density_and_draws_match_scipy(rng):
    weights, means = np.array([0.3, 0.7]), np.array([[0.0, 1], [2, -1]])
    scales = np.array([[[1, 0.8], [0.8, 1]], [[0.1, 0], [0, 3]]])
    mixture = StudentMixture(weights, means, scales)
    components = [
        stats.multivariate_t(*each, df=6, seed=1) for each in zip(means, scales, strict=True)
    ]
    points = mixture.draw_points(10_000, rng)
    expected = np.log(weights @ [component.pdf(points) for component in components])
    assert np.ptp(mixture.compute_log_density(points) - expected) < 1e-10
    reference = np.vstack([components[0].rvs(3000), components[1].rvs(7000)])
    for direction in ([1, 0], [0, 1], [1, -1]):
        assert stats.ks_2samp(points @ direction, reference @ direction).pvalue > 1e-3


@pytest.mark.parametrize("dimension", [1, 5, 10])
def test_the_fit_finds_a_narrow_posterior_away_from_the_draws(dimension, rng):
    def compute_scores(points):
        return -0.5 * (((points - 0.5) / 0.15) ** 2).sum(axis=1)

    fitter = ProposalFitter(*rng.normal(0, [[[0.3]], [[1]]], (2, 50, dimension)), rng)
    fitter.run_rounds([compute_scores] * 2, 4)
    points = fitter.mixture.draw_points(5000, rng)
    log_weights = compute_scores(points) + compute_prior_log_density(points)
    weights = np.exp(log_weights - fitter.mixture.compute_log_density(points))
    assert weights.mean() ** 2 / np.mean(weights**2) > 0.1


def compute_tilted_density(a_1, a_2, slope):
    # Tracing does not cover `interp` with a parameter, so this factor stays in Python.
    return np.prod([np.interp(a, [0, 1], [1 - slope, 1 + slope]) for a in (a_1, a_2)], axis=0)


def create_likelihood(uses_array_factor):
    survey = simulate(n_events=8, n_samples=256, n_injections=3000, seed=11)
    priors, options = FREE | FIXED, {}
    if uses_array_factor:
        del priors["mu_chi"], priors["sigma_chi"]
        factor = fasttri.Factor(compute_tilted_density, ["a_1", "a_2"], {"slope": (-1, 1)})
        options = {"factors": [factor], "spin_magnitude": "none"}
    return fasttri.Likelihood.from_arrays(
        [event.columns for event in survey.events], survey.injections, priors=priors,
        max_variance=np.inf, precision="single", **options,
    )  # fmt: skip


def test_the_tilted_factor_is_evaluated_in_python():
    assert create_likelihood(True).model.array_factors


def test_the_spin_factors_share_a_block():
    blocks = create_blocks(create_likelihood(False).model)
    assert {block.names for block in blocks} == {
        frozenset({"alpha_1"}),
        frozenset({"sigma_chi", "xi_spin"}),
    }


class FixedSurfaceProblem:
    """The posterior at one surface, with a cut that excludes half of it."""

    def __init__(self, uses_array_factor):
        self.likelihood = create_likelihood(uses_array_factor)
        (self.state,) = initialization.draw_initial_states(self.likelihood, 1, seed=1)
        bounds = self.likelihood.model.free_bounds
        points = stats.qmc.scale(stats.qmc.Sobol(3, seed=1).random(2048), *bounds.T)
        evaluations = [self.evaluate(point) for point in points]
        weights = np.exp([each.log_marginal - evaluations[0].log_marginal for each in evaluations])
        variances = np.array([each.variance for each in evaluations])
        self.cut = np.quantile(variances, 0.5, weights=weights, method="inverted_cdf")
        weights *= variances <= self.cut
        self.state = self.state._replace(hyper=points[weights.argmax()])
        self.moments = np.average(np.hstack([points, points**2]), axis=0, weights=weights)

    def evaluate(self, point):
        named_hyper = self.likelihood.model.build_hyper_dict(point)
        return self.likelihood.evaluate_vertices(self.state.vertices, named_hyper)

    def create_transition(self, beta=1.0):
        tuning = warmup.create_initial_tuning(self.likelihood, [self.state])
        context = ChainContext(self.likelihood, dataclasses.replace(tuning, stage=4), (1, 1))
        context.start_segment(beta)
        return hyper.HyperTransition(context)

    def sample_chain(self, compute_log_target, beta=1.0, count=1200):
        transition, rng = self.create_transition(beta), np.random.default_rng(3)
        state, current, draws = self.state, compute_log_target(self.state.hyper), []
        for _ in range(count):
            proposal, log_ratio = transition.propose(state, rng)
            if (value := compute_log_target(proposal.hyper)) - current - log_ratio > np.log(
                rng.random()
            ):
                state, current = proposal, value
            draws.append(state.hyper)
        return np.array(draws)

    def compute_log_posterior(self, point):
        evaluation = self.evaluate(point)
        return evaluation.log_marginal if evaluation.variance <= self.cut else -np.inf


def compute_max_z_score(draws, expected_moments):
    moments = np.hstack([draws, draws**2]).T
    ess = array_stats.ess(moments[:, None], method="mean")
    assert ess.min() > 20
    return np.max(np.abs(moments.mean(axis=1) - expected_moments) / moments.std(axis=1) * ess**0.5)


@pytest.fixture(scope="module")
def problem():
    return FixedSurfaceProblem(uses_array_factor=False)


def distort_scores(monkeypatch, compute_errors):
    compute_scores = HyperSurrogate.compute_scores

    def compute_distorted_scores(self, conditional, points, *arguments):
        scores, offsets = compute_scores(self, conditional, points, *arguments)
        return scores + compute_errors(points), offsets

    monkeypatch.setattr(HyperSurrogate, "compute_scores", compute_distorted_scores)


@pytest.mark.long
@pytest.mark.parametrize("uses_array_factor", [False, True])
def test_a_bad_surrogate_and_a_binding_cut_change_nothing(uses_array_factor, monkeypatch):
    problem = FixedSurfaceProblem(uses_array_factor)
    distort_scores(monkeypatch, lambda points: np.sin(4 * points).sum(axis=1))
    draws = problem.sample_chain(problem.compute_log_posterior)
    assert compute_max_z_score(draws, problem.moments) < 4


@pytest.mark.long
@pytest.mark.parametrize("has_planted_error", [False, True])
@pytest.mark.parametrize("is_local", [False, True])
def test_each_update_preserves_the_prior(is_local, has_planted_error, problem, monkeypatch):
    draw_candidates = hyper.HyperTransition._draw_candidates

    def draw_one_kind(self, index, values, _, part, rng):
        probits, log_prior_ratios = draw_candidates(self, index, values, is_local, part, rng)
        return probits, log_prior_ratios * (1.5 if has_planted_error else 1)

    monkeypatch.setattr(hyper.HyperTransition, "_draw_candidates", draw_one_kind)
    low, high = problem.likelihood.model.free_bounds.T
    expected = np.hstack([(low + high) / 2, (low**2 + low * high + high**2) / 3])
    draws = problem.sample_chain(lambda _: 0.0, beta=0.0)
    squares = (draws - expected[:3]) ** 2
    z_score = max(
        compute_max_z_score(draws, expected),
        compute_max_z_score(squares, np.hstack([(high - low) ** 2 / 12, (high - low) ** 4 / 80])),
    )
    assert z_score > 5 if has_planted_error else z_score < 4


@pytest.mark.long
def test_an_omitted_correction_is_detected(problem, monkeypatch):
    propose = hyper.HyperTransition.propose
    monkeypatch.setattr(hyper.HyperTransition, "propose", lambda *given: (propose(*given)[0], 0.0))
    draws = problem.sample_chain(problem.compute_log_posterior)
    assert compute_max_z_score(draws, problem.moments) > 6


@pytest.mark.long
@pytest.mark.parametrize("is_floored", [True, False])
def test_the_floor_frees_a_state_that_the_subset_underestimates(is_floored, problem, monkeypatch):
    start = problem.state.hyper[-1]
    distort_scores(monkeypatch, lambda points: -30.0 * (np.abs(points[:, -1] - start) < 0.01))
    if not is_floored:
        monkeypatch.setattr(hyper, "_WEIGHT_FLOOR", 1e-100)
    draws = problem.sample_chain(problem.compute_log_posterior, count=400)
    assert (np.abs(draws[:, -1] - start) > 0.01).any() == is_floored


@pytest.mark.long
def test_the_subset_approximates_the_exact_likelihood(problem):
    transition, rng, errors = problem.create_transition(), np.random.default_rng(0), []
    initial = problem.evaluate(problem.state.hyper).log_marginal
    for _ in range(100):
        proposal, log_ratio = transition.propose(problem.state, rng)
        errors.append(problem.evaluate(proposal.hyper).log_marginal - initial - log_ratio)
    assert np.median(np.abs(errors)) < 0.05
