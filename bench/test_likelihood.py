"""One exact likelihood at paper size, with every parameter new in each call."""

import numba
import numpy as np
import pytest

from bench.common import AXES, THREE_AXES, draw_random_states
from fasttri import Likelihood
from fasttri.model.variables import compute_variable, select_rows
from tests.oracle import Oracle


@pytest.fixture(scope="module")
def likelihood(catalog):
    return Likelihood.from_arrays(catalog.events, catalog.injections, axes=AXES, surface="paper")


@pytest.fixture(scope="module")
def additive(catalog):
    """The default surface, and states from its prior."""
    likelihood, rng = (
        Likelihood.from_arrays(catalog.events, catalog.injections),
        np.random.default_rng(0),
    )
    surface, states = likelihood.model.surface, []
    for *_, hyper in draw_random_states(AXES, 0):
        pairs = list(zip(surface.terms, surface.draw_from_prior(rng)[0], strict=True))
        nodes = {term.name: term.box.extract_nodes(term_vertices) for term, term_vertices in pairs}
        corners = {
            term.name: term_vertices[: term.box.n_corners, -1] for term, term_vertices in pairs
        }
        states.append((nodes, corners, hyper | {"level": 0.0}))
    return likelihood, states


def test_additive(additive, time_calls):
    time_calls("fasttri, additive", *additive, 200)


def test_additive_batch(additive, time_calls):
    time_calls("fasttri, additive, a batch of 50", additive[0].batch, [(additive[1],)], 10)


def test_additive_gradient(additive, time_calls):
    time_calls("fasttri, additive, the gradient", additive[0].gradient, additive[1], 20)


def test_additive_hyper_gradient(additive, time_calls):
    time_calls("fasttri, additive, hyper_gradient", additive[0].hyper_gradient, additive[1], 10)


def test_additive_single_precision(additive, time_calls):
    time_calls("fasttri, additive, single", additive[0].to_single_precision(), additive[1], 200)


def test_single_precision(likelihood, time_calls):
    single, states = likelihood.to_single_precision(), draw_random_states(AXES, 20)
    time_calls("fasttri, 20 nodes, single", single, states, 200)


@pytest.mark.parametrize("n_nodes", [20, 10, 30, 100])
def test_fasttri(n_nodes, likelihood, time_calls):
    time_calls(f"fasttri, {n_nodes} nodes", likelihood, draw_random_states(AXES, n_nodes), 200)


def test_three_axes(catalog, time_calls):
    """Use the same rows as with two axes, where the mass-ratio model drops mass_2 <= 3."""
    events = [
        select_rows(event.columns, compute_variable("mass_2", event.columns) > 3)
        for event in catalog.events
    ]
    axes = THREE_AXES | {"mass_ratio": (0.01, 1)}
    likelihood = Likelihood.from_arrays(events, catalog.injections, axes=axes, surface="paper")
    time_calls("fasttri, 3 axes", likelihood, draw_random_states(axes, 20), 200)


def test_batch(likelihood, time_calls):
    time_calls("fasttri, a batch of 50", likelihood.batch, [(draw_random_states(AXES, 20),)], 10)


def test_gradient(likelihood, time_calls):
    time_calls("fasttri, the gradient", likelihood.gradient, draw_random_states(AXES, 20), 20)


@numba.njit(fastmath=True)
def sum_arrays(arrays):
    total = 0.0
    for array in arrays:
        for index in range(len(array)):
            total += array[index]
    return total


def test_streaming_the_packed_data(likelihood, time_calls):
    arrays = tuple(
        likelihood.data.arrays[name].ravel() for name in ("points", "features", "weights")
    )
    time_calls("streaming the packed data once", sum_arrays, [(arrays,)], 200)


def test_scipy(catalog, likelihood, time_calls):
    oracle, states = Oracle(catalog, AXES), draw_random_states(AXES, 20)
    assert likelihood.evaluate(*states[0]).log_likelihood == pytest.approx(
        oracle(*states[0])[0], rel=1e-9
    )
    time_calls("SciPy", oracle, states, 15)


def test_gwpopulation_with_jax(catalog, single_core, time_calls):
    """Time gwpopulation's standard parametric model, JIT-compiled, on the same rows."""
    pytest.importorskip("jax", reason='needs the extra "peers"')
    gwpopulation = pytest.importorskip("gwpopulation", reason='needs the extra "peers"')
    import pandas as pd
    from gwpopulation.experimental.jax import JittedLikelihood
    from gwpopulation.hyperpe import Model
    from gwpopulation.models import mass, redshift, spin

    gwpopulation.set_backend("jax")
    xp = gwpopulation.utils.xp

    def compute_spin_density(dataset, mu_chi, sigma_chi, xi_spin, sigma_spin):
        magnitudes = [
            gwpopulation.utils.truncnorm(dataset[a], mu_chi, sigma_chi, 1, 0)
            for a in ("a_1", "a_2")
        ]
        tilts = spin.iid_spin_orientation_gaussian_isotropic(dataset, xi_spin, sigma_spin)
        return magnitudes[0] * magnitudes[1] * tilts

    def create_model():
        masses = mass.SinglePeakSmoothedMassDistribution(mmin=2, mmax=350)
        return Model(
            [masses, compute_spin_density, redshift.PowerLawRedshift(z_max=2.5)], cache=False
        )

    found_injections = catalog.injections
    injections = {name: xp.asarray(values) for name, values in found_injections.columns.items()}
    injections |= {
        "total_generated": found_injections.total_generated,
        "analysis_time": found_injections.analysis_time,
    }
    selection = gwpopulation.vt.ResamplingVT(create_model(), injections, len(catalog.events))
    events = [pd.DataFrame(event.columns) for event in catalog.events]
    peer_likelihood = JittedLikelihood(
        gwpopulation.hyperpe.HyperparameterLikelihood(
            events, create_model(), selection_function=selection
        )
    )
    typical_hyper = {
        "alpha": 3, "beta": 1, "mmin": 3, "mmax": 300, "lam": 0.04, "mpp": 34, "sigpp": 4,
        "delta_m": 4, "lamb": 3, "mu_chi": 0.2, "sigma_chi": 0.3, "xi_spin": 0.6, "sigma_spin": 1,
    }  # fmt: skip
    rng = np.random.default_rng(0)
    states = [
        ({k: v * rng.uniform(0.9, 1.1) for k, v in typical_hyper.items()},) for _ in range(20)
    ]
    assert abs(peer_likelihood.log_likelihood_ratio(*states[0])) < 1e6
    time_calls(
        "gwpopulation, jitted JAX",
        lambda p: float(peer_likelihood.log_likelihood_ratio(p)),
        states,
        20,
    )
