"""The fast sampler against plain Metropolis on the full likelihood."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

import fasttri
from fasttri.mock.survey import simulate
from fasttri.sampling import chain
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.state import State
from fasttri.sampling.transitions.mesh import MeshTuning

pytestmark = pytest.mark.long

AXES = {"total_mass": (6, 160), "redshift": (0, 1.0)}
NODES, WEIGHTS = (0, 3), (-5.0, 2.0)
FREE = {"alpha_1": (0, 6), "sigma_chi": (0.15, 1), "xi_spin": (0, 1)}
FIXED = {"q_cut": 0.7, "alpha_2": 0, "mu_chi": 0.2, "mu_spin": 0.5, "sigma_spin": 0.7}
PROBES = np.array([[25, 0.2], [70, 0.2], [70, 0.6], [120, 0.8]])
#: It excludes much of the posterior that there would be without it.
CUT = 0.15


def create_likelihood(max_variance):
    survey = simulate(n_events=8, n_samples=128, n_injections=3000, seed=11)
    return fasttri.Likelihood.from_arrays(
        [event.columns for event in survey.events], survey.injections, priors=FREE | FIXED,
        axes=AXES, nodes=NODES, weights=WEIGHTS, max_variance=max_variance,
    )  # fmt: skip


@pytest.fixture(scope="module")
def likelihood():
    return create_likelihood(CUT)


def summarize_state(likelihood, nodes, corners, hyper):
    box = likelihood.model.box
    surface = box.interpolate_surface(
        box.build_vertices(nodes, corners), box.parse_unit_points(PROBES)
    )
    return [len(nodes), *surface, *(hyper[name] for name in FREE)]


def propose_state(nodes, corners, hyper, rng):
    """Symmetric moves, and births from the prior, so that every proposal ratio is 1."""
    low, high = np.array([*AXES.values(), WEIGHTS]).T
    nodes, corners, hyper, choice = nodes.copy(), corners.copy(), dict(hyper), rng.random()
    if choice < 0.15:
        nodes = np.vstack([nodes, rng.uniform(low, high)])
    elif choice < 0.3:
        nodes = np.delete(nodes, rng.integers(len(nodes)), axis=0) if len(nodes) else nodes
    elif choice < 0.5 and len(nodes):
        nodes[rng.integers(len(nodes))] += rng.normal(0, (high - low) / 8)
    elif 0.5 <= choice < 0.8:
        corners[rng.integers(4)] += rng.normal(0, 2)
    elif choice >= 0.8:
        name = list(FREE)[rng.integers(len(FREE))]
        hyper[name] = rng.uniform(*FREE[name])
    inside = ((nodes >= low) & (nodes <= high)).all() and low[
        2
    ] <= corners.min() <= corners.max() <= high[2]
    return (nodes, corners, hyper) if inside and len(nodes) <= NODES[1] else None


@pytest.fixture(scope="module")
def reference_draws(likelihood):
    rng = np.random.default_rng(2)
    state = sample_summaries(likelihood, draws=1, chains=1)[0].state(
        0, 0
    )  # any start inside the cut
    current, draws = likelihood(*state), []
    assert np.isfinite(current)
    for step in range(250_000):
        trial = propose_state(*state, rng)
        if trial and (value := likelihood(*trial)) - current > np.log(rng.random()):
            state, current = trial, value
        if step % 20 == 0 and step > 2000:
            draws.append(summarize_state(likelihood, *state))
    return np.array(draws)


def compute_max_z_score(draws, reference_draws, min_ess=200):
    """In the first two moments of each quantity, in units of their Monte Carlo error."""
    means, errors = [], []
    for values in (draws, reference_draws):
        scaled = (values - reference_draws.mean(axis=0)) / reference_draws.std(axis=0)
        moments = np.hstack([scaled, scaled**2]).T
        ess = array_stats.ess(moments[:, None], method="mean")
        assert ess.min() > min_ess
        means.append(moments.mean(axis=1))
        errors.append(moments.var(axis=1) / ess)
    return np.max(np.abs(means[0] - means[1]) / np.sqrt(errors[0] + errors[1]))


def sample_summaries(likelihood, **settings):
    result = fasttri.sample(likelihood, workers=1, progress=False, **settings)
    return result, np.array(
        [summarize_state(likelihood, *result.state(*index)) for index in result.indices()]
    )


@pytest.mark.parametrize("temperatures", [1, 3])
def test_the_fast_sampler_agrees(temperatures, likelihood, reference_draws):
    result, draws = sample_summaries(likelihood, draws=1000, chains=2, temperatures=temperatures)
    assert compute_max_z_score(draws, reference_draws) < 4
    assert result.swap_acceptance.shape == (temperatures - 1,)
    if temperatures > 1:
        assert result.swap_acceptance.min() > 0.1
    for index in result.indices(thin=7):
        expected = likelihood.evaluate(*result.state(*index))
        assert expected.variance <= CUT
        assert result.log_likelihood[index] == pytest.approx(expected.log_likelihood, abs=1e-4)
        assert result.variance[index] == pytest.approx(expected.variance, rel=1e-4)
    assert result.variance.max() <= CUT


def test_the_cut_changes_the_posterior(reference_draws):
    result, draws = sample_summaries(create_likelihood(np.inf), draws=600, chains=2)
    assert (result.variance > CUT).mean() > 0.3
    assert compute_max_z_score(draws, reference_draws) > 6


def sample_with_bad_surrogate(likelihood):
    """From the fewest cells, fitted to a state unlike any in the posterior."""
    (start,) = initialization.draw_initial_states(likelihood, 1, seed=1)
    steep = np.column_stack([likelihood.model.box.corners, [2.0, -5, -5, -5]])
    tuning = warmup.create_initial_tuning(
        likelihood, [State((steep,), np.array([5.5, 0.2, 0.9]), np.zeros(1))]
    )
    tuning = tuning.replace_record(
        MeshTuning, coarse_cell_count=1, fine_cell_count=1, step_count=100
    )
    return sample_chain(chain.TransitionKernel(likelihood, tuning, np.zeros((1, 2))), start, 12_000)


def sample_chain(stepper, start, n_draws):
    likelihood, model = stepper.likelihood, stepper.likelihood.model
    segment = stepper.advance(start, 1.0, n_draws, (3,))
    states = [
        (
            model.box.extract_nodes(s.vertices[0]),
            s.vertices[0][:4, -1],
            model.build_hyper_dict(s.hyper),
        )
        for s in segment.states[500:]
    ]
    return np.array([summarize_state(likelihood, *state) for state in states])


def test_a_bad_surrogate_changes_nothing(likelihood, reference_draws):
    assert compute_max_z_score(sample_with_bad_surrogate(likelihood), reference_draws) < 4


def test_a_state_that_the_fine_cells_underrate_does_not_trap_the_chain(likelihood, reference_draws):
    (start,) = initialization.draw_initial_states(likelihood, 1, seed=1)
    tuning = warmup.create_initial_tuning(likelihood, [start]).replace_record(
        MeshTuning, step_count=600
    )
    stepper = chain.TransitionKernel(likelihood, tuning, np.zeros((1, 2)))
    # They now count ten times the detections, so every walk ends far too low and is rejected.
    fine = stepper.context.surrogate.fine
    fine.scoring = fine.scoring._replace(detection_scale=10 * fine.scoring.detection_scale)
    assert compute_max_z_score(sample_chain(stepper, start, 6000), reference_draws) < 4


def test_leaving_out_the_correction_is_detected(likelihood, reference_draws, monkeypatch):
    def accept_always(self, state, evaluation, gain):
        self._set_state(state, evaluation)
        return True

    monkeypatch.setattr(chain.TransitionKernel, "_accept_or_reject", accept_always)
    assert compute_max_z_score(sample_with_bad_surrogate(likelihood), reference_draws) > 6
