import numpy as np
import pytest
from popsummary import PopulationResult

from fasttri import FasttriError
from fasttri.results.export import export, to_arviz


@pytest.fixture(scope="module")
def exported(result, tmp_path_factory):
    path = export(result.folder, tmp_path_factory.mktemp("export") / "population.h5")
    return PopulationResult(str(path), verbose=False)


def test_popsummary_reads_the_draws(result, exported):
    samples = exported.get_hyperparameter_samples(hyperparameters=["q_cut", "n_nodes"])
    np.testing.assert_array_equal(
        samples.T, [result.hyper["q_cut"].ravel(), result.n_nodes.ravel()]
    )
    assert list(exported.get_metadata("events")) == result.event_names


def test_popsummary_reads_the_rates(result, exported):
    positions, rates = exported.get_rates_on_grids("total_mass_and_redshift")
    np.testing.assert_allclose(rates, result.rate(positions.T).reshape(rates.shape), rtol=1e-9)
    (masses,), rates, attributes = exported.get_rates_on_grids("total_mass", return_attributes=True)
    total, growth = exported.get_hyperparameter_samples(hyperparameters=["rate", "lamb"]).T
    expected = result.rate([(mass, 0.2) for mass in masses]).reshape(rates.shape)
    np.testing.assert_allclose(rates * 1.2 ** growth[:, None], expected, rtol=1e-9)
    assert attributes["redshift"] == 0 and "alpha_1" not in exported.get_metadata("hyperparameters")
    for key in ("total_mass", "mass_1", "mass_ratio", "chi_eff"):
        (values,), rates = exported.get_rates_on_grids(key)
        assert np.quantile(np.abs(np.trapezoid(rates, values) / total - 1), 0.8) < 0.04, key
    (tilts,), densities = exported.get_rates_on_grids("cos_tilt_2")
    assert np.median(np.trapezoid(densities, tilts)) == pytest.approx(1, abs=1e-3)


def test_reweighted_samples_are_the_events_own(catalog, exported):
    event = catalog.events[5]
    samples = exported.get_reweighted_event_samples(events=[event.name], parameters=["a_2"])
    assert samples.shape == (1, 1, 200, 1)
    assert np.isin(samples, event.columns["a_2"]).all()


@pytest.mark.long
def test_only_an_earlier_export_is_replaced(result, exported, tmp_path):
    (tmp_path / "notes.h5").write_text("mine")
    for path in (tmp_path / "notes.h5", result.folder / "result.h5"):
        before = path.read_bytes()
        with pytest.raises(FasttriError, match="not an earlier export"):
            export(result.folder, path)
        assert path.read_bytes() == before
    with pytest.raises(FasttriError, match="Could not write"):
        export(result.folder, tmp_path / "no" / "folder.h5")
    exported.set_metadata("stale", 1)
    export(result.folder, exported.fname)
    assert "stale" not in exported.get_metadata_keys(verbose=False)


def test_arviz_gets_chains_and_events(result):
    tree = to_arviz(result)
    assert tree.posterior["mu_chi"].dims == ("chain", "draw")
    np.testing.assert_array_equal(tree.posterior["mu_chi"], result.hyper["mu_chi"])
    terms = tree.log_likelihood["events"].sel(event=result.event_names[4])
    np.testing.assert_array_equal(terms, result.event_log_likelihoods[..., 4])
