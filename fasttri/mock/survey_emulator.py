"""Emulation of a real survey from its found injections and its events' measurement errors.

A real event is detected on its noisy data, so distant detections tend to appear nearer than they
are. A mock event's noise is therefore weighted by a detection threshold D(data). Its exact
likelihood is then Gaussian times p_det / E[D], both functions of the true parameters (Essick and
Fishbach 2024). The threshold is fitted so that this ratio is nearly constant. With noise that is
independent of detection, the ratio is p_det itself and distances are measured about 15% too well.

The estimate of p_det ignores the mass ratio and is positive even where no injection is found,
although no mock event can originate there. Samples in such regions are redrawn if they would fail a
run's coverage check.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fasttri.data.tables import Catalog, Event
from fasttri.data.weights import APPLIED_WEIGHT_COLUMN
from fasttri.errors import FasttriError
from fasttri.limits import check_limit
from fasttri.mock.coverage import find_uncovered_samples
from fasttri.mock.detection_model import DetectionModel, compute_observables
from fasttri.mock.detector import (
    compute_log_coordinate_jacobian,
    convert_to_source_frame,
    draw_isotropic_spins,
)
from fasttri.mock.survey import resample_detections
from fasttri.mock.truth import Truth
from fasttri.model.coverage import MAX_UNCOVERED_FRACTION, find_data_errors
from fasttri.model.population import Population
from fasttri.model.variables import Columns, compute_variable, select_rows

APPROXIMATIONS = (
    "These mocks are the run's found injections, with Gaussian errors in the mass ratio, the "
    "effective spin and the logs of the detector-frame chirp mass and the distance. Each takes its "
    "errors from a real event of similar mass. They have no other spin information, and no "
    "secondary modes, waveform errors or noise triggers."
)
#: A mock event's covariance comes from one of this many real events that are nearest in mass.
_NEIGHBOR_COUNT = 5
_MAX_SAMPLES = 4000
#: The standard prior's inverse variances of the mass ratio and the effective spin.
_PRIOR_PRECISION = np.diag([0, 0, 14.0, 16.0])
#: The minimum fraction of an event's posterior precision that is attributed to its likelihood.
_MIN_LIKELIHOOD_FRACTION = 0.2
_BATCH_SIZE, _MAX_BATCHES = 20_000, 5000
_MAX_REDRAW_ITERATIONS = 200
#: An event's noise is resampled from this many candidates, by their detection probability.
_NOISE_CANDIDATE_COUNT = 4000
#: A detection with a real event's mass lies within this fraction of all detections of it.
_MASS_QUANTILE_TOLERANCE = 0.01

#: Draws the given number of posterior samples of one event.
_PosteriorSampler = Callable[[int], dict[str, np.ndarray]]


def _estimate_noise_covariance(event: Event) -> np.ndarray:
    """Return an event's (4, 4) likelihood covariance: its posterior's, with the prior removed."""
    posterior_covariance = np.cov(
        compute_observables(event.columns),
        aweights=event.columns.get(APPLIED_WEIGHT_COLUMN),
        ddof=0,
    )
    cholesky_factor = np.linalg.cholesky(posterior_covariance + 1e-10 * np.eye(4))
    prior_fractions, eigenvectors = np.linalg.eigh(
        cholesky_factor.T @ _PRIOR_PRECISION @ cholesky_factor
    )
    covariance_factor = (
        cholesky_factor
        @ eigenvectors
        / np.sqrt(np.maximum(1 - prior_fractions, _MIN_LIKELIHOOD_FRACTION))
    )
    return covariance_factor @ covariance_factor.T


def _estimate_prior_slopes(event: Event) -> np.ndarray:
    """Return the (4,) gradient of ln of an event's sampling prior; 0 along the effective spin."""
    columns = event.columns
    jacobian = compute_log_coordinate_jacobian(
        columns["mass_1"], np.maximum(columns["redshift"], 1e-6)
    )
    log_prior = np.log(columns["prior"] * columns.get(APPLIED_WEIGHT_COLUMN, 1.0) / jacobian)
    regressors = compute_observables(columns)[:3].T
    regressors -= regressors.mean(axis=0)
    # The ridge gives a constant column a slope of 0.
    normal_matrix = regressors.T @ regressors + 1e-8 * len(regressors) * np.eye(3)
    slopes = np.linalg.solve(normal_matrix, regressors.T @ (log_prior - log_prior.mean()))
    return np.append(slopes, 0.0)


class SurveyEmulator:
    """An emulator of a real survey.

    Parameters
    ----------
    catalog
        The real events and found injections.
    model
        Defines the bounds of the populations that can be simulated.
    """

    def __init__(self, catalog: Catalog, model: Population) -> None:
        self._catalog, self._model = catalog, model
        self._found = select_rows(
            catalog.injections.columns, model.compute_support_mask(catalog.injections.columns)
        )
        if not len(self._found["prior"]):
            raise FasttriError(f"No found injection lies within the bounds {model.get_ranges()}.")
        self._median_log_masses = np.array(
            [np.median(compute_observables(event.columns)[0]) for event in catalog.events]
        )
        self._detection = DetectionModel(self._found, model)

    def _create_sampler(
        self, rng: np.random.Generator, true_parameters: np.ndarray
    ) -> _PosteriorSampler:
        """Add noise to `true_parameters`, and return a sampler of the resulting posterior."""
        neighbor_index = rng.choice(
            np.argsort(np.abs(self._median_log_masses - true_parameters[0]))[:_NEIGHBOR_COUNT]
        )
        covariance = _estimate_noise_covariance(neighbor := self._catalog.events[neighbor_index])
        threshold = self._detection.fit_threshold(true_parameters, covariance)
        candidates = rng.multivariate_normal(
            true_parameters, covariance, _NOISE_CANDIDATE_COUNT, method="cholesky"
        )
        probabilities = threshold.compute_probability(candidates.T)
        observed = rng.choice(candidates, p=probabilities / probabilities.sum())
        # The neighbour's prior gives the mock the same Monte Carlo variance. It is taken to be
        # log-linear, and so only shifts the Gaussian.
        prior_slopes = _estimate_prior_slopes(neighbor)
        center = observed + covariance @ prior_slopes
        # ln chirp mass and ln distance are Gaussian, conditional on mass ratio and effective spin.
        precision = np.linalg.inv(covariance[2:, 2:])
        slopes = covariance[:2, 2:] @ precision
        cholesky_factor = np.linalg.cholesky(covariance[:2, :2] - slopes @ covariance[2:, :2])

        def draw_samples(sample_count: int) -> dict[str, np.ndarray]:
            batches: list[Columns] = []
            for _ in range(_MAX_BATCHES):
                other_columns = draw_isotropic_spins(rng, _BATCH_SIZE) | {
                    "mass_ratio": 1 - rng.random(_BATCH_SIZE)
                }
                offsets = (
                    np.array(
                        [other_columns["mass_ratio"], compute_variable("chi_eff", other_columns)]
                    )
                    - center[2:, None]
                )
                half_chi_squared = np.sum(offsets * (precision @ offsets), axis=0) / 2
                accepted = (
                    rng.exponential(size=_BATCH_SIZE) > half_chi_squared - half_chi_squared.min()
                )
                log_coordinates = center[:2, None] + slopes @ offsets[:, accepted]
                log_coordinates += cholesky_factor @ rng.standard_normal(log_coordinates.shape)
                parameters = np.vstack([log_coordinates, offsets[:, accepted] + center[2:, None]])
                prior = np.exp(prior_slopes @ (parameters - center[:, None]))
                acceptance_weights = self._detection.compute_probability(parameters)
                acceptance_weights /= threshold.compute_mean_probability(parameters)
                rows = convert_to_source_frame(
                    np.exp(log_coordinates[0]),
                    np.exp(log_coordinates[1]),
                    prior,
                    select_rows(other_columns, accepted),
                )
                batches.append(
                    select_rows(
                        rows,
                        rng.random(len(acceptance_weights)) * acceptance_weights.max()
                        < acceptance_weights,
                    )
                )
                if sum(len(batch["prior"]) for batch in batches) >= sample_count:
                    return {
                        name: np.concatenate([batch[name] for batch in batches])[:sample_count]
                        for name in rows
                    }
            raise FasttriError(
                f"The measurement errors of {neighbor.name} cannot be emulated: rejection "
                f"sampling gave fewer than {sample_count} samples."
            )

        return draw_samples

    def _redraw_uncovered_samples(
        self, catalog: Catalog, samplers: list[_PosteriorSampler]
    ) -> None:
        """Redraw samples, in place, until `catalog` passes the checks of a run."""
        # This is rejection sampling from the same posteriors. No event is dropped and no noise is
        # redrawn, since either would be a selection effect that the injections do not measure.
        for _ in range(_MAX_REDRAW_ITERATIONS):
            if not (errors := find_data_errors(self._model, catalog)):
                return
            masks = find_uncovered_samples(self._model, catalog.events, self._found)
            inside_counts = [
                self._model.compute_support_mask(event.columns).sum() for event in catalog.events
            ]
            fractions = np.array([mask.sum() for mask in masks]) / np.maximum(inside_counts, 1)
            if not fractions.any():
                break
            # Below the limit, since a run estimates the fractions from a subset of the samples.
            for index in np.flatnonzero(
                fractions >= min(MAX_UNCOVERED_FRACTION / 2, fractions.max())
            ):
                for name, values in samplers[index](int(masks[index].sum())).items():
                    catalog.events[index].columns[name][masks[index]] = values
        raise FasttriError(f"The survey's injections do not cover this mock. {errors[0]}")

    def simulate(
        self,
        truth: Truth,
        rng: np.random.Generator,
        n_events: int | None = None,
        n_samples: int | None = None,
    ) -> Catalog:
        """Simulate a mock catalogue.

        Parameters
        ----------
        truth
            The population.
        rng
            The random number generator.
        n_events
            The number of detections. Default: a Poisson draw for the real analysis time.
        n_samples
            The posterior samples per event. Default: the real events' median, at most 4,000.

        Returns
        -------
        Catalog
            The mock events, with the real injections.
        """
        expected_counts = self._draw_expected_counts(truth, rng)
        indices, time_factor = resample_detections(rng, expected_counts, n_events)
        return self._observe(rng, indices, time_factor, n_samples)

    def simulate_at_real_masses(self, truth: Truth, rng: np.random.Generator) -> Catalog:
        """Simulate one event at the mass of each real event, as drawn from its posterior.

        A fit is smoother than a sharp mass spectrum, and an interaction gains evidence from the
        difference. Conditioning on the masses gives the mock the same gain as the real survey.

        Parameters
        ----------
        truth
            The population, which gives the other variables at each mass. It is also the events'
            prior, so it should be a posterior draw of the real survey.
        rng
            The random number generator.

        Returns
        -------
        Catalog
            The mock events, with the real injections.
        """
        name, real_masses = self._model.settings.mass_variable, []
        for event in self._catalog.events:
            rows = select_rows(event.columns, self._model.compute_support_mask(event.columns))
            weights = truth.counts_over_prior(rows, 1.0)
            real_masses.append(rng.choice(compute_variable(name, rows), p=weights / weights.sum()))
        order = np.argsort(masses := compute_variable(name, self._found))
        cumulative_counts = np.cumsum(self._draw_expected_counts(truth, rng)[order])
        total = cumulative_counts[-1]
        quantiles = np.interp(real_masses, masses[order], cumulative_counts / total)
        quantiles += _MASS_QUANTILE_TOLERANCE * rng.uniform(-1, 1, len(quantiles))
        quantiles = 1 - np.abs(1 - np.abs(quantiles))  # reflection keeps them uniform
        indices = order[np.searchsorted(cumulative_counts, quantiles * total)]
        return self._observe(rng, indices, len(indices) / total)

    def _draw_expected_counts(self, truth: Truth, rng: np.random.Generator) -> np.ndarray:
        """Return the expected detections of each found injection, in a Bayesian bootstrap."""
        found = self._catalog.injections
        counts = truth.counts_over_prior(self._found, found.analysis_time) / found.total_generated
        # Real detections differ from the injections by the Monte Carlo error of the latter.
        return counts * rng.standard_exponential(len(counts))

    def _observe(
        self,
        rng: np.random.Generator,
        selected_indices: np.ndarray,
        time_factor: float,
        n_samples: int | None = None,
    ) -> Catalog:
        """Return the catalogue that measures the found injections at `selected_indices`."""
        found = self._catalog.injections
        median_sample_count = np.median([*map(len, self._catalog.events)])
        n_samples = n_samples or min(int(median_sample_count), _MAX_SAMPLES)
        check_limit("samples", len(selected_indices) * n_samples)
        events, samplers = [], []
        for index, true_parameters in enumerate(
            compute_observables(select_rows(self._found, selected_indices)).T
        ):
            samplers.append(self._create_sampler(rng, true_parameters))
            events.append(Event(f"mock_{index:03d}", samplers[-1](n_samples)))
        catalog = Catalog(events, replace(found, analysis_time=found.analysis_time * time_factor))
        self._redraw_uncovered_samples(catalog, samplers)
        return catalog
