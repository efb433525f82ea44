"""The same physical rows in each layout of posterior samples, and what each layout needs told."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy import cosmology
from astropy.table import Table

from tests.data.releases import (
    add_prior,
    assert_same_rows,
    create_pe_columns,
    create_records,
    draw_rows,
    format_o3_name,
    format_o4_name,
    write_columns,
    write_gwtc1,
    write_pesummary,
)

ROWS, OTHER = draw_rows(200), draw_rows(50, seed=7)
STALE = {"luminosity_distance": "PowerLaw(alpha=2, minimum=10, maximum=10000)"}
O3, O4 = "GW191109_010717", "GW230601_224134"


@pytest.mark.parametrize(
    ("name", "labels", "prior"),
    [
        (format_o3_name(O3), ["C01:IMRPhenomXPHM", "C01:Mixed"], "comoving"),
        (format_o3_name(O3, "nocosmo"), ["C01:IMRPhenomXPHM", "C01:Mixed"], "euclidean"),
        (format_o4_name(O4), ["C00:Mixed", "C00:SEOBNRv5PHM", "C00:NRSur7dq4"], "comoving"),
        (format_o4_name(O4), ["C00:IMRPhenomXO4a", "C00:Mixed+XO4a", "C00:Mixed"], "comoving"),
        ("GW190412.h5", ["C01:IMRPhenomD", "PublicationSamples"], "euclidean"),
        ("GW190412_comoving.h5", ["C01:IMRPhenomD", "PublicationSamples"], "comoving"),
    ],
)
def test_releases_get_the_collaborations_label_and_prior(name, labels, prior, tmp_path, load):
    write_pesummary(tmp_path / name, dict.fromkeys(labels, OTHER) | {labels[-1]: ROWS}, STALE)
    (event,) = load(name).events
    assert (event.label, event.prior, event.cosmology) == (labels[-1], prior, "Planck15_LAL")
    assert_same_rows(event.columns, add_prior(ROWS, prior))


def test_gwtc1(tmp_path, load, load_error):
    write_gwtc1(tmp_path / "GW150914_GWTC-1.hdf5", ROWS)
    assert_same_rows(load("GW15*").events[0].columns, add_prior(ROWS, "euclidean"))
    write_gwtc1(tmp_path / "GW170104_GWTC-1.hdf5", ROWS, ["a_posterior", "b_posterior"])
    assert "Set label to one of: a_posterior, b_posterior" in load_error("GW17*")


def test_a_renamed_release_needs_its_prior_stated(tmp_path, load, load_error):
    write_pesummary(tmp_path / f"{O3}.h5", {"C01:Mixed": ROWS}, STALE)
    assert 'prior = "comoving"' in load_error(f"{O3}.h5")
    assert_same_rows(load(f"{O3}.h5", prior="Comoving").events[0].columns, add_prior(ROWS))


def test_no_label_is_taken_for_being_first(tmp_path, load, load_error):
    write_pesummary(tmp_path / format_o4_name(O4), {"C00:A": OTHER, "C00:B": ROWS})
    assert "Set label to one of: C00:A, C00:B" in load_error("IGWN*")
    assert "no label C00:C" in load_error("IGWN*", label="C00:C")
    assert load("IGWN*", label=["C00:C", "C00:B"]).events[0].label == "C00:B"


@pytest.mark.parametrize(
    ("recorded", "name", "model"),
    [
        ("'Planck15'", "Planck15", cosmology.Planck15),
        ("'Planck15_LAL'", "Planck15_LAL", cosmology.FlatLambdaCDM(67.9, 0.3065)),
        (
            'LambdaCDM(name="Planck15", H0=67.9 km / (Mpc s), Om0=0.3065, Ode0=0.6935)',
            "Planck15_LAL",
            cosmology.FlatLambdaCDM(67.9, 0.3065),
        ),
    ],
)
def test_recorded_priors_are_parsed_and_never_run(recorded, name, model, tmp_path, load):
    analytic = {
        "luminosity_distance": f"bilby.gw.prior.UniformSourceFrame(cosmology={recorded})",
        "psi": f"open({str(tmp_path / 'ran')!r}, 'w')",
    }
    write_pesummary(tmp_path / "mine.h5", {"run": ROWS}, analytic, cosmology=model)
    (event,) = load("mine.h5").events
    assert (event.name, event.cosmology) == ("mine", name)
    assert_same_rows(event.columns, add_prior(ROWS, "comoving", model))
    assert not (tmp_path / "ran").exists()


def test_options_apply_per_group_and_per_event(tmp_path, load):
    for seed, name in enumerate(("a1", "a2", "b")):
        write_pesummary(tmp_path / f"{name}.h5", {"x": draw_rows(200, seed), "y": OTHER})
    catalog = load(
        [{"files": "a*.h5", "prior": "euclidean"}, "b.h5"],
        label="x",
        prior="comoving",
        per_event={"a2": {"label": "y", "cosmology": "Planck18"}},
    )
    assert [(e.name, e.label, e.prior, e.cosmology, len(e)) for e in catalog.events] == [
        ("a1", "x", "euclidean", "Planck15_LAL", 200),
        ("a2", "y", "euclidean", "Planck18", 50),
        ("b", "x", "comoving", "Planck15_LAL", 200),
    ]


def test_aligned_spins_are_rejected(tmp_path, load_error):
    aligned = ROWS | {"cos_tilt_1": np.sign(ROWS["cos_tilt_1"])}
    write_pesummary(tmp_path / format_o3_name(O3), {"C01:Mixed": aligned})
    assert "aligned" in load_error("IGWN*")


@pytest.fixture
def write_bilby(tmp_path):
    """Saves through bilby itself."""
    bilby = pytest.importorskip("bilby")
    core, gw = bilby.core.prior, bilby.gw.prior

    def write(extension, model, **priors):
        standard = {
            "chirp_mass": gw.UniformInComponentsChirpMass(5, 100),
            "mass_ratio": gw.UniformInComponentsMassRatio(0.1, 1),
            "mass_1": core.Constraint(1, 200),
            "a_1": core.Uniform(0, 0.99),
            "tilt_1": core.Sine(),
            "luminosity_distance": core.PowerLaw(2, 10, 1e4),
        }
        posterior = pd.DataFrame(create_pe_columns(ROWS, model))
        posterior["chirp_mass"] = posterior.eval("(mass_1 * mass_2)**0.6 / (mass_1 + mass_2)**0.2")
        unconverted = ["chirp_mass", "mass_ratio", "luminosity_distance", "a_1", "a_2"]
        posterior = posterior[[*unconverted, "tilt_1", "tilt_2"]]
        priors = core.PriorDict(standard | priors)
        result = bilby.core.result.Result(
            "run", str(tmp_path), search_parameter_keys=[], priors=priors, posterior=posterior
        )
        result.save_to_file(extension=extension, overwrite=True)
        return f"run_result.{extension}"

    write.core, write.gw = core, gw
    return write


@pytest.mark.parametrize("extension", ["json", "hdf5"])
@pytest.mark.parametrize(
    ("kind", "prior", "model"),
    [
        (None, "euclidean", cosmology.Planck15),
        *(("UniformSourceFrame", "comoving", getattr(cosmology, n)) for n in cosmology.available),
        ("UniformComovingVolume", "comoving_volume", cosmology.FlatLambdaCDM(70, 0.3)),
    ],
)
def test_bilby_results(extension, kind, prior, model, write_bilby, load):
    priors, key = {}, "luminosity_distance"
    if kind:
        priors[key] = getattr(write_bilby.gw, kind)(10, 1e4, cosmology=model, name=key)
    (event,) = load(write_bilby(extension, model, **priors)).events
    assert_same_rows(event.columns, add_prior(ROWS, prior, model))


def test_bilby_priors_that_are_not_the_standard(write_bilby, load, load_error):
    core, model = write_bilby.core, cosmology.Planck15
    flat = {"chirp_mass": core.Uniform(5, 100), "mass_ratio": core.Uniform(0.1, 1)}
    (event,) = load(write_bilby("json", model, **flat)).events
    m1, q, z = (ROWS[name] for name in ("mass_1", "mass_ratio", "redshift"))
    ratio = q**0.6 / (1 + q) ** 0.2 / (m1 * (1 + z))
    expected = add_prior(ROWS, "euclidean", model)["prior"] * ratio
    np.testing.assert_allclose(event.columns["prior"], expected, rtol=1e-8)
    for name, cause in [
        ("chirp_mass", "LogUniform in chirp_mass"),
        ("a_1", "prior on a_1 is LogUniform"),
        ("luminosity_distance", "no distance prior"),
    ]:
        assert cause in load_error(write_bilby("json", model, **{name: core.LogUniform(0.1, 100)}))


def test_the_real_bilby_result(real_data, load):
    (event,) = load(str(real_data / "bilby" / "*.hdf5")).events
    m1, q, z = (event.columns[name] for name in ("mass_1", "mass_ratio", "redshift"))
    assert (event.name, event.prior, len(event)) == ("GW150914", "euclidean", 5847)
    assert [round(np.median(mass), 1) for mass in (m1, m1 * q)] == [35.1, 29.4]
    assert round(np.median(z), 3) == 0.092


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("e.h5", write_columns),
        ("e.npz", lambda path, rows: np.savez(path, **rows)),
        ("e.npz", lambda path, rows: np.savez_compressed(path, create_records(rows))),
        ("e.csv", lambda path, rows: pd.DataFrame(rows).to_csv(path)),
        ("e.dat", lambda path, rows: np.savetxt(path, create_records(rows), header=" ".join(rows))),
        ("e.ecsv", lambda path, rows: Table(rows).write(path)),
        ("e.hdf5", lambda path, rows: Table(rows).write(path, path="samples")),
    ],
)
def test_plain_tables_of_one_event(name, write, tmp_path, rows, load):
    write(tmp_path / name, rows)
    (event,) = load(name).events
    assert event.name == "e"
    assert_same_rows(event.columns, rows, rtol=0)


def test_plain_tables_of_many_events(tmp_path, rows, load):
    rows["mass_1"][:100] += 30
    stacked = {name: values.reshape(2, -1) for name, values in rows.items()}
    write_columns(tmp_path / "named.h5", stacked | {"names": ["late", "early"]})
    np.savez(tmp_path / "bare.npz", **stacked)
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        file.create_group("long").update(add_prior(draw_rows(300, seed=7)))
        file["short"] = create_records(rows)[100:]
    events = [
        event for name in ("named.h5", "bare.npz", "groups.h5") for event in load(name).events
    ]
    assert [event.name for event in events] == [
        "late",
        "early",
        "bare_0",
        "bare_1",
        "long",
        "short",
    ]
    for event in events[1::2]:
        assert_same_rows(event.columns, {name: values[100:] for name, values in rows.items()})


def test_the_frame_of_masses_is_never_guessed(tmp_path, load, load_error):
    frame = pd.DataFrame(create_pe_columns(ROWS))
    frame.drop(columns=["mass_1_source", "mass_2_source"]).to_csv(tmp_path / "e.csv")
    assert "no 'prior' column" in load_error("e.csv")
    assert "mass_frame" in load_error("e.csv", prior="comoving")
    (event,) = load("e.csv", prior="comoving", mass_frame="detector").events
    assert_same_rows(event.columns, add_prior(ROWS))

    frame.to_csv(tmp_path / "both.csv")
    assert_same_rows(load("both.csv", prior="comoving").events[0].columns, add_prior(ROWS))
    frame.assign(prior=1.0).to_csv(tmp_path / "both.csv")
    assert 'prior = "column"' in load_error("both.csv")
    assert_same_rows(load("both.csv", prior="column").events[0].columns, ROWS)


def test_the_real_plain_tables(real_data, load):
    directory = real_data / "gwtc3"
    keys = {"injections": str(directory / "injections.h5"), "include": "gwtc3"}
    catalog = load(str(directory / "posteriors.h5"), **keys)
    with h5py.File(directory / "posteriors.h5") as file:
        assert [event.name for event in catalog.events] == list(file["names"].asstr())
        np.testing.assert_array_equal([e.columns["prior"] for e in catalog.events], file["prior"])
    assert (len(catalog.injections), catalog.injections.total_generated) == (86_621, 73_957_576)


def test_overruling_a_files_prior_logs_a_warning(tmp_path, load, caplog):
    write_pesummary(tmp_path / format_o3_name(O3, "nocosmo"), {"C01:Mixed": ROWS})
    load("IGWN*", prior="euclidean")
    assert not caplog.text
    assert load("IGWN*", prior="comoving").events[0].prior == "comoving"
    assert f"{O3} (euclidean)" in caplog.text


def test_bilby_priors_stored_as_text(tmp_path, load):
    posterior = {
        "content": {name: list(values) for name, values in create_pe_columns(ROWS).items()}
    }
    priors = {
        "luminosity_distance": "UniformSourceFrame(minimum=1.5, cosmology='Planck15_LAL')",
        "psi": f"open({str(tmp_path / 'ran')!r}, 'w')",
    }
    (tmp_path / "old.json").write_text(json.dumps({"posterior": posterior, "priors": priors}))
    assert_same_rows(load("old.json").events[0].columns, add_prior(ROWS))
    assert not (tmp_path / "ran").exists()
