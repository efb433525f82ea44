"""Injections that leave a part of the population out."""

from dataclasses import replace

import numpy as np
import pytest

from fasttri import Catalog, FasttriError, Likelihood
from fasttri.model.population import Population
from fasttri.model.settings import ModelSettings
from fasttri.model.variables import select_rows

MODEL = Population(ModelSettings())


def filter_injections(survey, create_mask):
    found = survey.injections
    return Catalog(
        survey.events,
        replace(found, columns=select_rows(found.columns, create_mask(found.columns))),
    )


@pytest.mark.parametrize(
    ("create_mask", "message"),
    [
        (lambda c: c["mass_ratio"] > 0.5, "mass_ratio from"),
        (lambda c: c["a_1"] < 0.6, "a_1 from"),
        (lambda c: c["cos_tilt_2"] > 0, "cos_tilt_2 from"),
        (lambda c: abs(c["mass_1"] - 40) > 8, "mass_1 from"),
        (lambda c: (c["a_1"] < 0.5) | (c["cos_tilt_1"] > 0), "a_1 from .* with cos_tilt_1 from"),
    ],
)
def test_gaps_are_named(create_mask, message, survey):
    with pytest.raises(FasttriError, match=f"gap at {message}"):
        Likelihood(filter_injections(survey, create_mask), MODEL)


def test_a_tail_beyond_the_injections_cannot_raise_the_likelihood(survey, caplog):
    edge = max(np.quantile(event.columns["redshift"], 0.96) for event in survey.events)
    catalog = filter_injections(survey, lambda c: c["redshift"] < edge)
    likelihood = Likelihood(catalog, MODEL)
    assert "left out" in caplog.text
    farthest = MODEL.box.from_unit(likelihood.data.arrays["points"].max(axis=(0, 2)))[1]
    assert farthest == pytest.approx(catalog.injections.columns["redshift"].max())
    assert list(likelihood.data.counts[:-1]) == [400] * 12
