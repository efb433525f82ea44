"""The additive surface: its likelihood, configuration keys and sampler runs."""

import numpy as np
import pytest

import fasttri
from fasttri import Config, FasttriError, Likelihood, Triangulation
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import AXES
from tests.commands import assert_same_draws, read_stored_draws
from tests.oracle import AdditiveOracle, draw_additive_state, draw_random_state

BOUNDS = {
    "total_mass": (6, 350), "mass_1": (3, 175), "redshift": (0, 2.5),
    "mass_ratio": (0.05, 1), "chi_eff": (-1, 1),
}  # fmt: skip
LENGTHS = {name: axis.interaction_length for name, axis in AXES.items()}
DEFAULT_AXES = {name: BOUNDS[name] for name in ("total_mass", "redshift")}
PAPER_KEYS = {
    "nodes": [1, 9], "weights": [-5, 5], "log_axes": [], "unit_box": False, "volumetric": True,
}  # fmt: skip


def build_likelihood(survey, **model):
    return Likelihood.from_arrays(survey.events, survey.injections, **model)


@pytest.fixture(
    scope="module",
    params=[
        "total_mass",
        "total_mass redshift",
        "redshift mass_1",
        "mass_1 mass_ratio redshift",
        "chi_eff total_mass redshift mass_ratio",
    ],
)
def case(request, survey):
    axes = {name: BOUNDS[name] for name in request.param.split()}
    likelihood = build_likelihood(survey, axes=axes, max_variance=np.inf)
    return axes, likelihood, AdditiveOracle(survey, axes, LENGTHS)


def test_random_states_match_the_oracle(case, rng):
    axes, likelihood, oracle = case
    states = [draw_additive_state(rng, axes, n_nodes) for n_nodes in (1, 3, 12, 30)]
    expected = np.array([oracle(*state) for state in states])
    actual = [likelihood.evaluate(*state) for state in states]
    outputs = [
        (evaluation.log_likelihood, evaluation.variance, evaluation.n_detected)
        for evaluation in actual
    ]
    np.testing.assert_allclose(outputs, expected, rtol=1e-6)
    np.testing.assert_allclose(likelihood.batch(states), expected[:, 0], rtol=1e-6)


def test_gradient_matches_finite_differences_of_the_oracle(case, rng):
    axes, likelihood, oracle = case
    nodes, corners, hyper = draw_additive_state(rng, axes, 4)
    node_gradients, corner_gradients = likelihood.gradient(nodes, corners, hyper)
    assert node_gradients.keys() == corner_gradients.keys() == nodes.keys()
    for name in nodes:
        node_direction, corner_direction = rng.normal(size=4), rng.normal(size=len(corners[name]))
        values = []
        for step in (1e-4, -1e-4):
            shifted_nodes = nodes[name].copy()
            shifted_nodes[:, -1] += step * node_direction
            shifted_corners = corners[name] + step * corner_direction
            values.append(
                oracle(nodes | {name: shifted_nodes}, corners | {name: shifted_corners}, hyper)[0]
            )
        actual = node_gradients[name] @ node_direction + corner_gradients[name] @ corner_direction
        assert actual == pytest.approx((values[0] - values[1]) / 2e-4, rel=1e-5, abs=1e-5)


def test_variance_cut_is_independent_of_the_intercept(survey, rng):
    nodes, corners, hyper = draw_additive_state(rng, DEFAULT_AXES, 5)
    variance = build_likelihood(survey).evaluate(nodes, corners, hyper).variance
    states = [(nodes, corners, hyper | {"level": intercept}) for intercept in (-30, 0, 8)]
    assert np.isfinite(
        build_likelihood(survey, max_variance=1.000001 * variance).batch(states)
    ).all()
    assert np.isinf(build_likelihood(survey, max_variance=0.999999 * variance).batch(states)).all()


def test_state_of_the_other_surface_raises_and_suggests_a_fix(survey, rng):
    likelihood, single_mesh_state = (
        build_likelihood(survey),
        draw_random_state(rng, DEFAULT_AXES, 5),
    )
    for method in (
        likelihood,
        likelihood.evaluate,
        likelihood.gradient,
        lambda *state: likelihood.batch([state]),
    ):
        with pytest.raises(FasttriError, match='surface = "paper"'):
            method(*single_mesh_state)
    nodes, corners, hyper = draw_additive_state(rng, DEFAULT_AXES, 5)
    with pytest.raises(FasttriError, match="level"):
        likelihood(nodes, corners, single_mesh_state[2])
    with pytest.raises(FasttriError, match="one mesh"):
        build_likelihood(survey, surface="paper")(nodes, corners, hyper)


def test_by_default_every_pair_of_axes_interacts():
    axes = {name: BOUNDS[name] for name in ("mass_1", "mass_ratio", "redshift")}
    assert ModelSettings.parse({}).surface == "additive"
    assert len(ModelSettings.parse({"axes": axes}).interaction_pairs) == 3
    assert ModelSettings.parse({"axes": axes, "interactions": []}).interaction_pairs == []
    duplicate_pairs = [["redshift", "mass_1"], ["mass_1", "redshift"]]
    assert ModelSettings.parse(
        {"axes": axes, "interactions": duplicate_pairs}
    ).interaction_pairs == [tuple(duplicate_pairs[1])]


@pytest.mark.parametrize("key", PAPER_KEYS)
def test_uniform_prior_mesh_key_selects_that_surface(key):
    overrides = {key: PAPER_KEYS[key]}
    assert ModelSettings.parse(overrides).surface == "paper"
    with pytest.raises(FasttriError, match=f'{key} cannot go with surface = "additive"'):
        ModelSettings.parse(overrides | {"surface": "additive"})
    with pytest.raises(FasttriError, match="cannot go with"):
        ModelSettings.parse(overrides | {"interactions": []})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"surface": "papr"}, "Did you mean 'paper'"),
        ({"surface": "paper", "interactions": []}, "interactions cannot go with"),
        ({"interactions": [["mass_1", "redshift"]]}, "'mass_1' is not an axis"),
        ({"interactions": [["redshift", "redshift"]]}, "two different axes"),
        ({"interactions": ["total_mass", "redshift"]}, "interactions"),
        ({"axes": {"mass_1": [0, 100]}}, "must start above 0"),
    ],
)
def test_invalid_surface_settings_raise(model, message):
    with pytest.raises(FasttriError, match=message):
        ModelSettings.parse(model)


@pytest.mark.parametrize("model", [{}, {"interactions": []}, {"surface": "paper"}, PAPER_KEYS])
def test_settings_serialize_only_the_keys_of_their_surface(model):
    settings = ModelSettings.parse(model)
    serialized = settings.model_dump()
    assert (settings.surface == "paper") == bool(serialized.keys() & PAPER_KEYS.keys())
    assert ModelSettings.parse(serialized) == settings


def test_setting_surface_drops_inherited_keys_of_the_other_surface(write_config, tmp_path):
    def load_child_config(base, overrides):
        write_config(f"[model]\nmax_variance = 2\n{base}")
        (tmp_path / "child.toml").write_text(f'extends = "run.toml"\n[model]\n{overrides}')
        return Config.load(tmp_path / "child.toml").model

    for base, surface in (("nodes = [1, 9]", "additive"), ("interactions = []", "paper")):
        expected = ModelSettings.parse({"surface": surface, "max_variance": 2})
        assert load_child_config(base, f'surface = "{surface}"') == expected
    assert load_child_config("nodes = [1, 9]", 'surface = "paper"').nodes == (1, 9)
    assert load_child_config("", "nodes = [1, 9]").surface == "paper"
    with pytest.raises(FasttriError, match="nodes cannot go with"):
        load_child_config('surface = "additive"', "nodes = [1, 9]")


@pytest.mark.long
def test_worker_count_and_resume_do_not_change_the_draws(write_config, tmp_path):
    config = write_config("[sampler]\nchains = 2\ndraws = 32")
    uninterrupted = fasttri.run(config, tmp_path / "uninterrupted", workers=1, progress=False)
    fasttri.run(config, tmp_path / "resumed", workers=2, draws=10, progress=False)
    fasttri.run(config, tmp_path / "resumed", workers=2, progress=False)
    assert_same_draws(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert "terms/total_mass:redshift/additions" in read_stored_draws(tmp_path / "uninterrupted")

    likelihood = uninterrupted.likelihood()
    for index in uninterrupted.indices(thin=8):
        assert likelihood(*uninterrupted.state(*index)) == pytest.approx(
            uninterrupted.log_likelihood[index], abs=1e-4
        )
    for key, message in [
        ('surface = "paper"', 'surface was "additive", now "paper"'),
        ("nodes = [1, 9]", 'surface was "additive", now "paper"'),
        ("interactions = []", "model.interactions was"),
    ]:
        with pytest.raises(FasttriError, match=message):
            fasttri.run(write_config(f"[model]\n{key}"), tmp_path / "uninterrupted")


def test_from_points_uses_a_single_mesh_likelihood(rng):
    axes = {"x": (0, 4), "y": (0, 1)}
    points, (nodes, corners, _) = rng.random((20, 2)) * [4, 1], draw_random_state(rng, axes, 3)
    smooth = Likelihood.from_points(points, axes=axes, nodes=(0, 4))
    uniform = Likelihood.from_points(points, axes=axes, weights=(-9, 9))
    assert smooth.model.surface.is_smooth and not uniform.model.surface.is_smooth
    vertices = np.vstack([[[0, 0], [0, 1], [4, 0], [4, 1]], nodes[:, :2]])
    mesh = Triangulation(vertices, np.append(corners, nodes[:, 2]))
    expected = mesh(points).sum() - np.exp(mesh.log_integral())
    assert [smooth(nodes, corners), uniform(nodes, corners)] == pytest.approx([expected] * 2)

    result = fasttri.sample(smooth, draws=8, chains=1, workers=1, progress=False)
    nodes, corners, hyper = result.state(0, -1)
    assert (nodes.shape, corners.shape, hyper) == ((result.n_nodes[0, -1], 3), (4,), {})
    assert smooth(nodes, corners) == pytest.approx(result.log_likelihood[0, -1])


@pytest.mark.long
def test_divergent_rate_without_a_variance_cut_raises(survey):
    injections = survey.injections
    max_redshift = injections.columns["redshift"].max()
    events = [dict(event.columns) for event in survey.events]
    events[0]["redshift"] = np.append(events[0]["redshift"][1:], max_redshift + 1)
    axes = {"total_mass": (6, 350), "redshift": (0, max_redshift + 2)}
    likelihood = Likelihood.from_arrays(events, injections, axes=axes, max_variance=np.inf)
    with pytest.raises(FasttriError, match="diverged where event event_"):
        fasttri.sample(likelihood, draws=400, chains=2, workers=1, progress=False)
    likelihood = Likelihood.from_arrays(events, injections, axes=axes, max_variance=4)
    result = fasttri.sample(likelihood, draws=400, chains=2, workers=1, progress=False)
    assert max(term.scale.max() for term in result.terms.values()) < 20
    assert result.event_variances.max() <= 4 / 12
