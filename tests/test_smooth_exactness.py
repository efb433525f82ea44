"""The smooth surface's sampler against plain Metropolis, and its Bayes factors against sums."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import fasttri
from fasttri.sampling import chain
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.transitions.mesh import MeshTuning
from tests import gaussian_prior
from tests.test_exactness import AXES, FIXED, PROBES, compute_max_z_score

pytestmark = pytest.mark.long

FREE = {"alpha_1": (0, 6), "sigma_chi": (0.15, 1)}
#: It excludes much of the posterior that there would be without it.
CUT = 0.14


def restrict_prior(likelihood, scale=1.0):
    """With few nodes and gentle slopes, so that plain methods can cover the posterior."""
    for term in likelihood.model.surface.terms:
        term.node_count_bounds = (0, 2)
        slopes = tuple(slope / 3 for slope in term.weight_prior.slopes)
        flat = (0.0,) * term.box.n_axes
        term.weight_prior = replace(
            term.weight_prior, slopes=slopes, curvatures=flat, median_scale=scale
        )
    return likelihood


def create_likelihood(max_variance):
    survey = fasttri.simulate(n_events=8, n_samples=128, n_injections=3000, seed=11)
    likelihood = fasttri.Likelihood.from_arrays(
        survey.events, survey.injections, priors=FREE | FIXED | {"xi_spin": 0.5}, axes=AXES,
        max_variance=max_variance,
    )  # fmt: skip
    return restrict_prior(likelihood)


@pytest.fixture(scope="module")
def likelihood():
    return create_likelihood(CUT)


def summarize_state(likelihood, vertices, level, scales, hyper):
    surface = likelihood.model.surface
    heights = surface(vertices, surface.box.parse_unit_points(PROBES)) + level
    return [*map(len, vertices), *heights, *np.log(scales), *hyper]


def run_metropolis(likelihood, probes, n_steps, rng):
    """Each term is its positions, its scale and white noise. The intercept is sampled too."""
    terms, (low, high) = likelihood.model.surface.terms, likelihood.model.free_bounds.T
    parts = [(t.box.corners, np.zeros(t.box.n_corners), 0.0) for t in terms]
    hyper, height, current, draws = likelihood.model.get_initial_hyper(), 0.0, -np.inf, []

    def create_mesh(term, points, noise, size):
        scale = term.weight_prior.median_scale * np.exp(term.weight_prior.scale_width * size)
        return np.column_stack(
            [
                points,
                gaussian_prior.compute_prior_cholesky_factor(term.weight_prior, points, scale)
                @ noise,
            ]
        ), scale

    meshes = [create_mesh(term, *part) for term, part in zip(terms, parts, strict=True)]
    for step in range(n_steps):
        new_parts, new_meshes, new_hyper = list(parts), list(meshes), hyper
        index, choice = rng.integers(len(terms)), rng.random()
        (points, noise, size), box = parts[index], terms[index].box
        if choice < 0.15 and len(points) < box.n_corners + terms[index].node_count_bounds[1]:
            points, noise = (
                np.vstack([points, rng.uniform(*box.corners[[0, -1]])]),
                np.append(noise, rng.normal()),
            )
        elif 0.15 <= choice < 0.3 and len(points) > box.n_corners:
            points, noise = points[:-1], noise[:-1]
        elif 0.3 <= choice < 0.75:
            noise = 0.8 * noise + 0.6 * rng.normal(size=len(noise))
        elif 0.75 <= choice < 0.87:
            size = rng.normal()
        elif choice >= 0.87:
            new_hyper = np.where(rng.random(len(low)) < 0.6, rng.uniform(low, high), hyper)
        new_parts[index] = points, noise, size
        new_meshes[index] = create_mesh(terms[index], *new_parts[index])
        # The mean log rate at the probes has a flat prior too, and mixes better.
        new_height = height + 0.25 * rng.normal()
        vertices, scales = zip(*new_meshes, strict=True)
        level = new_height - likelihood.model.surface(vertices, probes).mean()
        first = vertices[0] + [0, level]
        evaluation = likelihood.evaluate_vertices(
            (first, *vertices[1:]), likelihood.model.build_hyper_dict(new_hyper)
        )
        value = evaluation.log_likelihood - 1e6 * max(evaluation.variance - CUT, 0)
        if value - current > np.log(rng.random()):
            parts, meshes, hyper, height, current = (
                new_parts,
                new_meshes,
                new_hyper,
                new_height,
                value,
            )
            row = summarize_state(likelihood, vertices, level, scales, hyper)
        if step % 10 == 0 and step > 3000:
            draws.append(row)
    return np.array(draws)


@pytest.fixture(scope="module")
def reference_draws(likelihood):
    return run_metropolis(
        likelihood,
        likelihood.data.representative_samples[:, 16].copy(),
        110_000,
        np.random.default_rng(2),
    )


def sample_summaries(likelihood, **settings):
    result = fasttri.sample(likelihood, workers=1, progress=False, **settings)
    rows = []
    for index in result.indices():
        scales = [term.scale[index] for term in result.terms.values()]
        hyper = [result.hyper[name][index] for name in FREE]
        rows.append(summarize_state(likelihood, result.vertices(*index), 0.0, scales, hyper))
    return result, np.array(rows)


@pytest.mark.parametrize("temperatures", [1, 2])
def test_the_fast_sampler_agrees(temperatures, likelihood, reference_draws):
    result, draws = sample_summaries(likelihood, draws=700, chains=1, temperatures=temperatures)
    assert compute_max_z_score(draws, reference_draws) < 4
    assert result.n_detected.mean() == pytest.approx(8, abs=0.4)
    for index in result.indices(thin=7):
        expected = likelihood.evaluate(*result.state(*index))
        assert expected.variance <= CUT
        assert result.log_likelihood[index] == pytest.approx(expected.log_likelihood, abs=1e-4)
        assert result.n_detected[index] == pytest.approx(expected.n_detected, rel=1e-4)
        assert result.variance[index] == pytest.approx(expected.variance, rel=1e-4)


def test_the_cut_changes_the_posterior(reference_draws):
    result, draws = sample_summaries(create_likelihood(np.inf), draws=600, chains=1)
    assert (result.variance > CUT).mean() > 0.3
    assert compute_max_z_score(draws, reference_draws) > 6


def sample_with_bad_surrogate(likelihood):
    """From the fewest cells, fitted to a state unlike any in the posterior."""
    (start,) = initialization.draw_initial_states(likelihood, 1, seed=1)
    steep = np.array([[0, 4.0], [1, -4]]), np.array([[0, 2.5], [1, -2.5]]), start.vertices[2]
    tuning = warmup.create_initial_tuning(
        likelihood, [start._replace(vertices=steep, hyper=np.array([5.5, 0.2]))]
    )
    tuning = tuning.replace_record(
        MeshTuning, coarse_cell_count=1, fine_cell_count=1, step_count=100
    )
    segment = chain.TransitionKernel(likelihood, tuning, np.zeros((1, 2))).advance(
        start, 1.0, 7000, (3,)
    )
    pairs = zip(segment.states[300:], segment.intercepts[300:], strict=True)
    return np.array(
        [summarize_state(likelihood, s.vertices, level, s.scales, s.hyper) for s, level in pairs]
    )


def test_a_bad_surrogate_changes_nothing(likelihood, reference_draws):
    assert (
        compute_max_z_score(sample_with_bad_surrogate(likelihood), reference_draws, min_ess=30) < 4
    )


def test_a_wrong_correction_is_detected(likelihood, reference_draws, monkeypatch):
    correct = chain.TransitionKernel._accept_or_reject
    monkeypatch.setattr(
        chain.TransitionKernel,
        "_accept_or_reject",
        lambda *given: correct(*given[:-1], log_ratio=0.0),
    )
    assert (
        compute_max_z_score(sample_with_bad_surrogate(likelihood), reference_draws, min_ess=30) > 6
    )


def test_one_smooth_mesh_without_injections_matches_a_direct_sum(rng):
    points = rng.beta(2, 5, 10)
    likelihood = fasttri.Likelihood.from_points(points, axes={"x": (0, 1)}, nodes=(0, 3))
    grid, logs, shapes = (np.arange(400) + 0.5) / 400, [], []
    for _ in range(20_000):
        (mesh,) = gaussian_prior.draw_state(likelihood.model.surface, None, rng).vertices
        x, weights = mesh[np.argsort(mesh[:, 0])].T
        log_area = np.log(np.exp(np.interp(grid, x, weights)).mean())
        logs.append((np.interp(points, x, weights) - log_area).sum())
        shapes.append(np.exp(np.interp([0.1, 0.3, 0.8], x, weights) - log_area))
    expected = 10 * np.average(shapes, axis=0, weights=np.exp(logs))
    result = fasttri.sample(likelihood, draws=1000, chains=2, workers=1, progress=False)
    actual = np.exp(result.log_counts([0.1, 0.3, 0.8])).mean(axis=(0, 1))
    assert actual == pytest.approx(expected, rel=0.08)
    assert result.n_detected.mean() == pytest.approx(10, abs=0.3)


def test_bayes_factors_match_sums_over_the_prior(rng):
    def compute_rate(total_mass, mass_ratio, redshift):
        light, even = total_mass < 45, mass_ratio > 0.6
        return (light != even) * total_mass**-1.5 * (1 + 0 * redshift)

    axes = {"total_mass": (20, 100), "mass_ratio": (0.2, 1), "redshift": (0, 0.8)}
    model_settings = {"axes": axes, "spin_magnitude": "uniform", "spin_tilt": "isotropic"}
    survey = fasttri.simulate(
        fasttri.Truth.from_rate(compute_rate, **model_settings), 12, 128, 3000, seed=4
    )
    likelihood = fasttri.Likelihood.from_arrays(
        survey.events, survey.injections, max_variance=0.4, **model_settings
    )
    surface, logs = restrict_prior(likelihood, 1.2).model.surface, []
    for _ in range(12_000):
        full_model = gaussian_prior.draw_state(surface, None, rng).vertices
        states = [
            full_model,
            *(
                (*full_model[:k], full_model[k] * [1, 1, 0], *full_model[k + 1 :])
                for k in (3, 4, 5)
            ),
        ]
        evaluations = [likelihood.evaluate_vertices(state, {}) for state in states]
        logs.append([
            evaluation.event_log_likelihoods.sum() - 12 * np.log(evaluation.n_detected)
            if evaluation.variance <= 0.4 else -np.inf
            for evaluation in evaluations
        ])  # fmt: skip
    evidence = logsumexp(logs, axis=0)
    expected, weights = np.exp(evidence[0] - evidence[1:]), np.exp(logs - evidence)
    expected_error = expected * np.sqrt(((weights[:, :1] - weights[:, 1:]) ** 2).sum(axis=0))

    result = fasttri.sample(likelihood, draws=700, chains=1, workers=1, progress=False)

    def compute_max_error(result):
        _, factors, errors, bounds = zip(*result.bayes_factors.values(), strict=True)
        assert not any(bounds) and (np.divide(errors, factors) < 0.25).all()
        return np.max(np.abs(factors - expected) / np.hypot(errors, expected_error))

    assert compute_max_error(result) < 3
    planted = copy.deepcopy(result._stored)
    for key, log_ratios in planted.sampler_state.draws.items():
        if key.endswith(("removals", "additions")):
            log_ratios -= 0.5  # half of a normalising constant ln(2π) / 2
    assert compute_max_error(fasttri.Result(planted)) > 4
