"""Time the components of a paper-size run, to detect performance regressions."""

import numpy as np
import pytest

from fasttri import Likelihood, Triangulation
from fasttri.sampling.adaptation import initialization, warmup
from fasttri.sampling.chain import TransitionKernel
from fasttri.sampling.transitions.mesh import MeshTuning


@pytest.fixture(scope="module")
def warmup_outputs(catalog):
    """A likelihood, and a tuning from a short warm-up of one chain."""
    likelihood = Likelihood.from_arrays(catalog.events, catalog.injections, precision="single")
    (state,) = initialization.draw_initial_states(likelihood, 1, seed=1)
    tuning = warmup.create_initial_tuning(likelihood, [state])
    for n_draws in (8, 16, 32):
        segment = TransitionKernel(likelihood, tuning, np.zeros((1, 2))).advance(
            state, 1.0, n_draws, (1,)
        )
        state, tuning = (
            segment.states[-1],
            warmup.adapt_tuning(likelihood, tuning, [segment], [], is_outside_cut=True),
        )
    return (
        likelihood,
        tuning.replace_record(MeshTuning, coarse_cell_count=3000, fine_cell_count=9000),
        state,
    )


def test_packing(catalog, time_calls):
    time_calls(
        "packing the data", Likelihood.from_arrays, [(catalog.events, catalog.injections)], 3
    )


def test_building_the_surrogates(warmup_outputs, time_calls):
    likelihood, tuning, _ = warmup_outputs
    time_calls(
        "building the surrogates", TransitionKernel, [(likelihood, tuning, np.zeros((1, 2)))], 3
    )


def test_a_task_of_sixteen_draws(warmup_outputs, time_calls):
    likelihood, tuning, state = warmup_outputs
    stepper = TransitionKernel(likelihood, tuning, np.zeros((1, 2)))
    time_calls(
        "a task of 16 draws", stepper.advance, [(state, 1.0, 16, (seed,)) for seed in range(6)], 5
    )


@pytest.mark.parametrize("n_vertices", [20, 2000])
def test_triangulation_at_a_million_points(n_vertices, time_calls):
    rng = np.random.default_rng(0)
    triangulation = Triangulation(rng.random((n_vertices, 2)), rng.normal(size=n_vertices))
    time_calls(
        f"Triangulation, {n_vertices} vertices, 1e6 points",
        triangulation,
        [(rng.random((10**6, 2)),)],
        2,
    )
