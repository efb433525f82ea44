"""With the likelihood off, the sampler must return the prior."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import stats

from fasttri import Likelihood
from fasttri.kernels import mesh as meshes
from fasttri.kernels.moves import BIRTH, DEATH, SHIFT, WEIGHT, Moves, accept, pick_vertex, propose
from fasttri.kernels.prior import fill_precision
from fasttri.likelihood.packing import compute_birth_bins
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.chain import TransitionKernel
from fasttri.sampling.state import State
from fasttri.sampling.surrogates.group import JointGaussian, TermGroup
from fasttri.sampling.transitions import joint
from fasttri.sampling.transitions.hamiltonian import run_trajectory
from fasttri.sampling.transitions.mesh import MeshTuning
from fasttri.surface.box import Box
from fasttri.surface.term import Term
from fasttri.surface.weights import GaussianWeights, UniformWeights
from tests import gaussian_prior
from tests.conftest import mark_long

NODES, WEIGHTS = (0, 5), (-4.0, 6.0)


def draw_prior_vertices(box, rng):
    points = np.vstack(
        [box.corners, rng.random((rng.integers(NODES[0], NODES[1] + 1), box.n_axes))]
    )
    return np.column_stack([points, rng.uniform(*WEIGHTS, len(points))])


def compute_prior_p_value(box, draws):
    """The least p-value of independent draws, times the number of tests."""
    counts = np.bincount([len(vertices) - box.n_corners for vertices in draws], minlength=6)
    nodes = np.vstack([vertices[box.n_corners :] for vertices in draws])
    corners = np.concatenate([vertices[: box.n_corners, -1] for vertices in draws])
    weights = stats.uniform(WEIGHTS[0], WEIGHTS[1] - WEIGHTS[0]).cdf
    values = [stats.chisquare(counts).pvalue]
    values += [stats.kstest(x, "uniform").pvalue for x in nodes[:, :-1].T]
    values += [stats.kstest(w, weights).pvalue for w in (nodes[:, -1], corners)]
    return min(values) * len(values)


@numba.njit
def run_metropolis(mesh, kinds, prior, moves, rng, planted):
    """Plain Metropolis steps under the prior, with a `planted` error in each proposal ratio."""
    fill_precision(prior, mesh.vertices, mesh.sizes[meshes.N_VERTICES])
    for kind in kinds:
        vertex = pick_vertex(mesh, kind, prior, rng)
        if vertex < 0:
            continue
        before = mesh.vertices[vertex, -1]
        log_ratio = propose(mesh, kind, vertex, prior, moves, rng)
        if planted and log_ratio > -np.inf:
            log_ratio = (
                0.1 * (mesh.vertices[vertex, -1] - before) if kind == WEIGHT else log_ratio / 2
            )
        if np.log(rng.random()) >= log_ratio:
            meshes.undo(mesh)
        else:
            accept(mesh, kind, vertex, prior)


def apply_moves(term, starts, scale, kinds, planted, rng):
    box, bins = term.box, compute_birth_bins(rng.beta(2, 8, (500, term.box.n_axes)))
    moves = Moves(0.2, np.ones(4), np.array([1.0, 0, 0.1, 1.0]), box.extend_bins_to_margins(bins))
    mesh, draws = meshes.allocate_mesh(box.metric, NODES[1]), []
    for start in starts:
        assert meshes.build(mesh, start, box.corner_simplices)
        run_metropolis(
            mesh, rng.choice(kinds, 40), term.get_kernel_prior(scale), moves, rng, planted
        )
        draws.append(mesh.vertices[: mesh.sizes[meshes.N_VERTICES]].copy())
    assert sum(map(np.array_equal, starts, draws)) < len(starts) / 4
    return draws


KINDS = [(BIRTH, DEATH), (SHIFT,), (WEIGHT,)]


@pytest.mark.parametrize("kinds", [*mark_long(KINDS[0]), *KINDS[1:]])
def test_each_move_alone_keeps_the_prior(kinds, rng):
    term = Term("mesh", Box({"mass": (3, 100), "z": (0, 2)}, {}), NODES, UniformWeights(*WEIGHTS))
    starts = [draw_prior_vertices(term.box, rng) for _ in range(4000)]
    assert compute_prior_p_value(term.box, apply_moves(term, starts, 0, kinds, False, rng)) > 1e-3
    assert compute_prior_p_value(term.box, apply_moves(term, starts, 0, kinds, True, rng)) < 1e-6


@pytest.mark.parametrize("n_axes", [1, 2])
@pytest.mark.parametrize("kinds", [*KINDS, (BIRTH, DEATH, SHIFT, WEIGHT)])
def test_each_move_alone_keeps_the_gaussian_prior(kinds, n_axes, rng):
    weight_prior = GaussianWeights(
        (0.5, 0.2)[:n_axes], (3.0, 1.0)[:n_axes], (4.0, 0.0)[:n_axes], 1.3, 0.5
    )
    box = Box(dict.fromkeys("xy"[:n_axes], (0, 1)), {}, margins=(0.3, 0.1)[:n_axes])
    term = Term("mesh", box, NODES, weight_prior)
    starts = [gaussian_prior.draw_mesh(term, 1.3, rng) for _ in range(2000)]

    def compute_p_value(planted):
        draws = apply_moves(term, starts, 1.3, kinds, planted, rng)
        return gaussian_prior.compute_mesh_p_value(term, draws, [1.3] * len(draws))

    assert compute_p_value(planted=False) > 1e-3
    assert compute_p_value(planted=True) < 1e-6


AXES = {"total_mass": (6, 350), "redshift": (0, 2.5), "mass_ratio": (0, 1), "chi_eff": (-1, 1)}


@pytest.mark.parametrize("n_axes", [2, 3, 4])
@pytest.mark.long
def test_the_whole_chain_returns_the_prior(n_axes, survey, rng):
    model = {"axes": dict(list(AXES.items())[:n_axes]), "nodes": NODES, "weights": WEIGHTS}
    events = [event.columns for event in survey.events[:2]]
    likelihood = Likelihood.from_arrays(events, survey.injections, max_variance=np.inf, **model)
    box, states = likelihood.model.box, initialization.draw_initial_states(likelihood, 2, seed=1)
    tuning = replace(warmup.create_initial_tuning(likelihood, states), is_outside_cut=False)
    tuning = tuning.replace_record(MeshTuning, step_count=300)
    stepper = TransitionKernel(likelihood, tuning, np.zeros((1, n_axes)))
    start = State((draw_prior_vertices(box, rng),), states[0].hyper, np.zeros(1))

    draws = stepper.advance(start, 0.0, 3000, (1,)).states[200::4]
    assert compute_prior_p_value(box, [state.vertices[0] for state in draws]) > 1e-3
    for column, (low, high) in enumerate(likelihood.model.free_bounds):
        values = [state.hyper[column] for state in draws]
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-4
    # A trace of the likelihood must show.
    draws = stepper.advance(start, 0.05, 1200, (1,)).states[200::2]
    assert compute_prior_p_value(box, [state.vertices[0] for state in draws]) < 1e-4


def create_additive_kernel(survey, n_axes):
    events = [event.columns for event in survey.events[:2]]
    axes = dict(list(AXES.items())[:n_axes])
    likelihood = Likelihood.from_arrays(events, survey.injections, max_variance=np.inf, axes=axes)
    for term in likelihood.model.surface.terms:
        term.node_count_bounds = (0, 4)
    states = initialization.draw_initial_states(likelihood, 2, seed=1)
    tuning = replace(warmup.create_initial_tuning(likelihood, states), is_outside_cut=False)
    tuning = tuning.replace_record(MeshTuning, step_count=300 * n_axes)
    return TransitionKernel(likelihood, tuning, np.zeros((1, n_axes))), states[0]


def test_the_prior_sampler_matches_its_density(survey, rng):
    surface = create_additive_kernel(survey, 4)[0].likelihood.model.surface
    states = []
    for _ in range(600):
        vertices, scales = surface.draw_from_prior(rng)
        states.append(State(vertices, None, scales))
    assert gaussian_prior.compute_state_p_value(surface, states) > 1e-3
    assert (
        gaussian_prior.compute_state_p_value(
            surface, [s._replace(scales=1.1 * s.scales) for s in states]
        )
        < 1e-6
    )


def apply_large_move(kind, group, tuning, rng):
    if kind == "trajectory":
        return sum(run_trajectory(group, 0.1, 4, rng) for _ in range(4))
    moves = joint.TermUpdates(tuning, group.surrogate.surface)
    return sum(sum(moves.run_updates(group, term, [kind != "scale"] * 2, rng)) for term in range(3))


@pytest.mark.parametrize("kind", ["partial redraw", *mark_long("redraw", "scale", "trajectory")])
def test_each_large_move_alone_keeps_the_prior(kind, survey, rng, monkeypatch):
    kernel, start = create_additive_kernel(survey, 2)
    surface, surrogate = kernel.likelihood.model.surface, kernel.context.linear_surrogate
    tuning = kernel.tuning.get_record(joint.JointTuning)
    tuning = replace(tuning, log_scale_means=tuning.log_scale_means + 0.3)
    tuning = replace(tuning, redraw_acceptance=np.full(3, 0.5 if kind == "redraw" else 0.08))
    # The moves are guided by the data, though their target has none.
    compute_score = surrogate.compute_score
    monkeypatch.setattr(surrogate, "compute_score", lambda *given: 0 * compute_score(*given))
    starts = [gaussian_prior.draw_state(surface, start.hyper, rng) for _ in range(600)]

    def compute_p_value():
        accepted_count, ends = 0, []
        for state in starts:
            group = TermGroup(surrogate, state, [0, 1, 2], 0.3)
            accepted_count += apply_large_move(kind, group, tuning, rng)
            ends.append(group.create_state())
        assert accepted_count > len(starts)
        return gaussian_prior.compute_state_p_value(surface, ends)

    assert compute_p_value() > 1e-3
    if kind == "scale":
        monkeypatch.setattr(GaussianWeights, "compute_scale_log_prior", lambda *_: 0.0)
    for term in surface.terms if kind != "scale" else ():
        term.get_kernel_prior(1.0).shape[0] *= 10
    assert compute_p_value() < 1e-6


def test_the_surrogate_gradient_matches_finite_differences(survey):
    kernel, start = create_additive_kernel(survey, 2)
    group = TermGroup(kernel.context.linear_surrogate, start, [0, 1, 2], 0.7)
    gaussian = JointGaussian(group, [0, 1, 2])
    gradient = group.surrogate.compute_gradient(gaussian.bases, [*group.weights.values()], 0.7)

    def compute_score(step):
        return group.compute_score(gaussian.bases, gaussian.split_weights(gaussian.weights + step))

    steps = 0.05 * np.eye(len(gradient))
    expected = [(compute_score(step) - compute_score(-step)) / 0.1 for step in steps]
    assert gradient == pytest.approx(expected, abs=2e-3) and np.abs(gradient).max() > 0.05


@pytest.mark.parametrize("n_axes", [1, *mark_long(2, 4)])
def test_the_whole_additive_chain_returns_the_prior(n_axes, survey):
    stepper, start = create_additive_kernel(survey, n_axes)
    surface = stepper.likelihood.model.surface
    n_draws, thin = (900, 4) if n_axes == 4 else (700, 2)
    draws = stepper.advance(start, 0.0, n_draws, (1,)).states[100::thin]
    assert gaussian_prior.compute_state_p_value(surface, draws) > 1e-3
