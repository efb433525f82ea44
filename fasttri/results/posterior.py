"""Stored posterior draws and pointwise rate evaluation."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasttri.config import DEFAULT_TARGET_ESS
from fasttri.data.prepared import read_catalog
from fasttri.data.tables import Catalog
from fasttri.errors import FasttriError, suggest_name
from fasttri.likelihood.likelihood import Likelihood
from fasttri.limits import check_limit
from fasttri.mock.truth import Truth
from fasttri.model.base import Model
from fasttri.model.factors import Factor, parse_factors
from fasttri.model.normalization import check_normalization
from fasttri.model.population import Population, compute_volume_time
from fasttri.model.settings import MeshSettings, ModelSettings
from fasttri.results.terms import TermDraws
from fasttri.sampling.convergence import MAX_RHAT, BayesFactor, Diagnostics, compute_diagnostics
from fasttri.sampling.draws import get_monitored_quantities
from fasttri.storage.store import (
    CATALOG_FILE,
    Checkpoint,
)
from fasttri.surface.surface import Vertices, add_log_offset
from fasttri.surface.triangulation import parse_points

#: Why a run's file was last written.
STATUSES = {
    "running": "was still running when this was saved",
    "converged": "reached its target",
    "complete": "took the draws that were asked for",
    "stopped": "was stopped short of its goal",
    "max_time": "reached max_time short of its goal",
    "max_draws": "reached max_draws short of its target_ess",
}

#: Per event. Stored values of ln L are from single precision.
_STORED_LOG_LIKELIHOOD_TOLERANCE = 1e-5


def _check_thin(thin: int) -> None:
    if not isinstance(thin, int | np.integer) or thin < 1:
        raise FasttriError(f"thin must be an integer of at least 1, not {thin!r}.")


def _make_draws_property(name: str, docstring: str) -> Any:
    return property(lambda result: result._draws(name), doc=docstring)


class Posterior:
    """The cold-chain draws after warm-up. Arrays have shape (chains, draws, ...).

    Parameters
    ----------
    stored
        The contents of the result file.
    folder
        The output directory, from which the catalog is read.
    factors
        The custom factors of the run, in their original order.
    catalog
        The catalog, if it is already loaded.
    """

    def __init__(
        self,
        stored: Checkpoint,
        folder: Path | None = None,
        factors: Sequence[Factor] = (),
        catalog: Catalog | None = None,
    ) -> None:
        self._stored, self.folder, self._catalog = stored, folder, catalog
        metadata, sampler_state = stored
        #: The `data`, `model`, `priors` and `sampler` tables, with defaults filled in.
        self.settings: dict[str, Any] = metadata["settings"]
        self.version: str = metadata["fasttri_version"]
        self.checksums: dict[str, str] = metadata["checksums"]
        #: SHA-256 of the samples and of the injections, whichever files they came from.
        self.digests: dict[str, str] = metadata["digests"]
        self.event_names: list[str] = metadata["event_names"]
        self.analysis_time: float | None = metadata["analysis_time"]
        self.status: str = metadata["status"]
        self.seconds: float = metadata["seconds"]
        self.n_chains, self.n_draws = sampler_state.n_chains, metadata["n_kept"]
        self.betas = sampler_state.betas
        placeholders = [Factor.from_outline(outline) for outline in metadata["factors"]]
        factors = parse_factors(factors)
        stored_json, given_json = (
            json.dumps(metadata["factors"]),
            json.dumps([factor.outline() for factor in factors]),
        )
        # Key order matters: the draws follow the order of the priors.
        parse_ordered = partial(json.loads, object_pairs_hook=list)
        if factors and parse_ordered(stored_json) != parse_ordered(given_json):
            raise FasttriError(
                f"The run's factors were {stored_json}, not {given_json}. "
                "Give the same ones, in the same order."
            )
        mesh, priors = self.settings["model"], self.settings["priors"]
        self.model: Model = (
            Population(ModelSettings.parse(mesh), priors, factors or placeholders, stored=True)
            if metadata["kind"] == "population"
            else Model(MeshSettings.parse(mesh), priors, factors or placeholders, stored=True)
        )
        self.axes = self.model.settings.axes
        # Placeholders cannot be integrated; a run checks its factors before it starts.
        self._has_checked_factors = all(factor.is_placeholder for factor in self.model.factors)

    def _get_stored(self) -> Checkpoint:
        """Return the stored run. A `Prior` raises here, since it has no stored run."""
        return self._stored

    def check_factors(self, likelihood: Likelihood) -> None:
        """Raise if the factors do not reproduce the stored ln L.

        Parameters
        ----------
        likelihood
            Evaluated at the last draw of each chain. The code of a factor is not stored, so a
            change can be detected only through ln L.
        """
        for chain in range(self.n_chains if self.n_draws else 0):
            stored = self.log_likelihood[chain, -1]
            recomputed = likelihood.evaluate(*self.state(chain, -1)).log_likelihood
            if not abs(recomputed - stored) <= _STORED_LOG_LIKELIHOOD_TOLERANCE * len(
                self.event_names
            ):
                raise FasttriError(
                    f"{self.folder} holds another run: a factor's function has changed, as a draw "
                    f"stored with ln L = {stored:.4f} now gives {recomputed:.4f}. "
                    "Restore the function, or choose another output directory."
                )

    def _draws(self, name: str) -> np.ndarray:
        if not self.n_draws:
            raise FasttriError("The run has no draws yet: it has not finished warming up.")
        values = self._stored.sampler_state.draws[name]
        return values if name.endswith("/nodes") else values[:, : self.n_draws]

    level = _make_draws_property("level", "The additive surface's intercept; 0 for a single mesh.")
    log_likelihood = _make_draws_property("log_likelihood", "ln L, as (chains, draws).")
    variance = _make_draws_property(
        "variance", "The Monte Carlo variance of ln L, as (chains, draws)."
    )
    selection_variance = _make_draws_property(
        "selection_variance", "The injections' part of `variance`."
    )
    n_detected = _make_draws_property("n_detected", "The expected detections, as (chains, draws).")
    event_log_likelihoods = _make_draws_property(
        "event_log_likelihoods", "Each event's term of ln L, as (chains, draws, events)."
    )
    event_variances = _make_draws_property(
        "event_variances", "Each event's part of `variance`, as (chains, draws, events)."
    )

    @cached_property
    def hyper(self) -> dict[str, np.ndarray]:
        """Each hyperparameter by name. A fixed one is constant."""
        sampled = dict(zip(self.model.free, np.moveaxis(self._draws("hyper"), 2, 0), strict=True))
        fixed = {name: np.full(self.level.shape, v) for name, v in self.model.fixed.items()}
        return {name: (sampled | fixed)[name] for name in self.model.priors}

    @cached_property
    def terms(self) -> dict[str, TermDraws]:
        """Each term's draws by its name: an axis, two joined by a colon, or the single "mesh"."""
        parts = ("n_nodes", "nodes", "corner_weights", "scale")
        return {
            term.name: TermDraws(term, *(self._draws(f"terms/{term.name}/{key}") for key in parts))
            for term in self.model.surface.terms
        }

    def term(self, name: str | None = None) -> TermDraws:
        """Return the draws of one surface term.

        Parameters
        ----------
        name
            A key of `terms`; by default the last, which is an interaction if there is any.

        Returns
        -------
        TermDraws
            The nodes, corner weights and scale of the term.
        """
        if not self.terms:
            raise FasttriError("The model has no axes, so its surface has no terms.")
        if name is not None and name not in self.terms:
            raise FasttriError(
                f"The surface has no term '{name}'. {suggest_name(name, self.terms)}"
            )
        return self.terms[name or list(self.terms)[-1]]

    @cached_property
    def n_nodes(self) -> np.ndarray:
        """The free nodes of all terms together, without corners."""
        return sum((term.n_nodes for term in self.terms.values()), np.zeros(self.level.shape, int))

    @property
    def corner_weights(self) -> Any:
        """(chains, draws, corners); on the additive surface, one such array for each term."""
        return self.model.surface.label_by_term(
            [term.corner_weights for term in self.terms.values()]
        )

    def nodes(self, chain: int, draw: int) -> Any:
        """Return the free nodes of one draw.

        Parameters
        ----------
        chain, draw
            Indices of the draw.

        Returns
        -------
        ndarray of shape (k, D + 1), or dict
            Position, then weight. The additive surface gives one array per term name.
        """
        return self.model.surface.label_by_term(
            [term.nodes(chain, draw) for term in self.terms.values()]
        )

    def named_hyper(self, chain: int, draw: int) -> dict[str, float]:
        """Return the factors' hyperparameters for one draw.

        Parameters
        ----------
        chain, draw
            Indices of the draw.

        Returns
        -------
        dict
            Values by name, including fixed ones.
        """
        return self.model.build_hyper_dict(self._draws("hyper")[chain, draw])

    def state(self, chain: int, draw: int) -> tuple[Any, Any, dict[str, float]]:
        """Return one draw as the arguments of a `Likelihood`.

        Parameters
        ----------
        chain, draw
            Indices of the draw.

        Returns
        -------
        tuple
            The nodes, corner weights and hyperparameters.
        """
        surface, terms = self.model.surface, self.terms.values()
        hyper = self.named_hyper(chain, draw)
        surface_hyper = (
            float(values[chain, draw]) for values in (self.level, *(term.scale for term in terms))
        )
        corner_weights = surface.label_by_term([term.corner_weights[chain, draw] for term in terms])
        hyper |= dict(zip(surface.hyper_names, surface_hyper, strict=False))
        return self.nodes(chain, draw), corner_weights, hyper

    def truth(self, chain: int, draw: int) -> Truth:
        """Convert one draw to a population for simulation.

        Parameters
        ----------
        chain, draw
            Indices of the draw.

        Returns
        -------
        Truth
            The population of that draw.
        """
        if not isinstance(self.model, Population):
            raise FasttriError("Only a population of mergers can be simulated.")
        return Truth.from_state(self.model, *self.state(chain, draw), self.analysis_time)

    def vertices(self, chain: int, draw: int) -> Vertices:
        """Return one draw in the format of `model.surface`.

        Parameters
        ----------
        chain, draw
            Indices of the draw.

        Returns
        -------
        Vertices
            One array per term, in unit coordinates, with the intercept added to the first.
        """
        parts = [term.vertices(chain, draw) for term in self.terms.values()]
        return add_log_offset(self.model.surface.join_terms(parts), self.level[chain, draw])

    def thinned_shape(self, thin: int) -> tuple[int, int]:
        """Return the shape (chains, draws) after thinning by `thin`."""
        _check_thin(thin)
        return self.n_nodes[:, ::thin].shape

    def indices(self, thin: int = 1) -> Iterator[tuple[int, int]]:
        """Iterate over (chain, draw) of every `thin`-th draw, in chain-major order."""
        _check_thin(thin)
        return ((c, d) for c in range(self.n_chains) for d in range(0, self.n_draws, thin))

    def surface(self, points: ArrayLike, thin: int = 1) -> np.ndarray:
        """Evaluate the intercept plus the sum of the terms.

        Parameters
        ----------
        points
            Shape (m, D), in the order of `axes`. Masses are in solar masses.
        thin
            Use every `thin`-th draw.

        Returns
        -------
        ndarray of shape (chains, draws, m)
            The surface; -inf outside the box.
        """
        unit, shape = self.model.box.parse_unit_points(points), self.thinned_shape(thin)
        check_limit("grid values", shape[0] * shape[1] * len(unit), "draws times points")
        values = np.empty((*shape, len(unit)))
        for chain, draw in self.indices(thin):
            values[chain, draw // thin] = self.model.surface(self.vertices(chain, draw), unit)
        return values

    @property
    def is_volumetric(self) -> bool:
        """Whether `surface` is the log of the volumetric rate, and not of the count."""
        return isinstance(self.model, Population) and self.model.settings.is_volumetric

    def _redshifts(self, points: ArrayLike) -> np.ndarray:
        redshift = parse_points(points, len(self.axes))[:, list(self.axes).index("redshift")]
        return np.clip(redshift, *self.axes["redshift"])  # the rate is zero beyond

    def _evaluate_populated_surface(self, points: ArrayLike, thin: int) -> np.ndarray:
        """Return `surface`, less the parts that the limits of mass_2 and the spins remove."""
        values, ranges = self.surface(points, thin), self.model.get_populated_ranges()
        columns = dict(zip(self.axes, parse_points(points, len(self.axes)).T, strict=True))
        is_outside = ~self.model.compute_axis_mask(columns)
        for name, column in columns.items():
            is_outside = is_outside | (column < ranges[name][0]) | (column > ranges[name][1])
        values[..., is_outside] = -np.inf
        if self.model.limit_name and "mass_1" in columns:
            for chain, draw in self.indices(thin):
                mask = self.model.compute_sampled_limit_mask(columns, self.named_hyper(chain, draw))
                values[chain, draw // thin, ~mask] = -np.inf
        return values + np.log(self.compute_retained_fractions(thin))

    def compute_retained_fractions(self, thin: int = 1) -> np.ndarray:
        """Return the integral of the parametric models, which broadcasts to (chains, draws, 1).

        It is below 1 only where a mass model reaches under the secondary-mass limit.
        """
        if not isinstance(model := self.model, Population):
            return np.ones((1, 1, 1))
        if not self._has_checked_factors:
            draws = self._stored.sampler_state.draws["hyper"]  # of the posterior, also in a `Prior`
            check_normalization(model, [*np.concatenate(draws)])
            self._has_checked_factors = True
        if not model.can_truncate_mass_model:
            return np.ones((1, 1, 1))
        hypers = (self.named_hyper(*index) for index in self.indices(thin))
        fractions = [model.compute_retained_fraction(hyper) for hyper in hypers]
        return np.reshape(fractions, (*self.thinned_shape(thin), 1))

    def log_counts(self, points: ArrayLike, thin: int = 1) -> np.ndarray:
        """Evaluate Δ, the log number density of mergers.

        Parameters
        ----------
        points
            Shape (m, D), in the order of `axes`. Masses are in solar masses.
        thin
            Use every `thin`-th draw.

        Returns
        -------
        ndarray of shape (chains, draws, m)
            ln of the mergers in the observing time per unit of the axes.
        """
        values = self._evaluate_populated_surface(points, thin)
        if self.is_volumetric and self.analysis_time:
            with np.errstate(divide="ignore"):
                values += np.log(compute_volume_time(self._redshifts(points), self.analysis_time))
        return values

    def rate(self, points: ArrayLike, thin: int = 1, redshift: float | None = None) -> np.ndarray:
        """Evaluate the differential merger rate (Eq. 2).

        Parameters
        ----------
        points
            Shape (m, D), in the order of `axes`. Masses are in solar masses.
        thin
            Use every `thin`-th draw.
        redshift
            Required if redshift is not an axis; otherwise it must be None.

        Returns
        -------
        ndarray of shape (chains, draws, m)
            The rate in Gpc^-3 yr^-1 per unit of the axes other than redshift.
        """
        scale = self.rate_per_surface(points, thin, redshift)
        values = self._evaluate_populated_surface(points, thin)
        return np.multiply(np.exp(values, out=values), scale, out=values)

    def rate_per_surface(
        self, points: ArrayLike, thin: int = 1, redshift: float | None = None
    ) -> np.ndarray:
        """Compute the factor that converts exp(`surface`) to `rate`.

        Parameters
        ----------
        points
            Shape (m, D), in the order of `axes`. Masses are in solar masses.
        thin
            Use every `thin`-th draw.
        redshift
            Required if redshift is not an axis; otherwise it must be None.

        Returns
        -------
        ndarray
            Broadcasts to (chains, draws, m).
        """
        _check_thin(thin)
        if not isinstance(self.model, Population) or not self.analysis_time:
            raise FasttriError("Only a population of mergers has a volumetric rate.")
        model, years = self.model, self.analysis_time
        if (redshift is None) != ("redshift" in self.axes):
            raise FasttriError(
                "Give redshift=... if, and only if, redshift is not an axis; "
                f"got redshift={redshift!r} with axes {list(self.axes)}."
            )
        if redshift is None:
            redshifts = self._redshifts(points)
            if (redshifts <= 0).any() and not self.is_volumetric:
                raise FasttriError(
                    "The volumetric rate diverges at redshift 0, where the volume vanishes and the "
                    "surface does not. Ask for a redshift above 0, or use log_counts."
                )
            return model.compute_rate_per_surface(redshifts, {}, years)
        if not model.redshift_model:
            raise FasttriError("The rate needs a redshift axis, or a built-in redshift model.")
        (low, high), redshifts = model.redshift_model.bounds, np.array([float(redshift)])
        hypers = (self.named_hyper(*index) for index in self.indices(thin))
        scales = [model.compute_rate_per_surface(redshifts, hyper, years) for hyper in hypers]
        return np.reshape(scales, (*self.thinned_shape(thin), 1)) * (low <= redshift <= high)

    @cached_property
    def watched(self) -> dict[str, np.ndarray]:
        """The quantities monitored for convergence, by name."""
        self._draws("hyper")  # raises for a run without draws
        sampler_state = self._get_stored().sampler_state
        monitored = get_monitored_quantities(self.model, sampler_state.probes, sampler_state.draws)
        return {name: values[:, : self.n_draws] for name, values in monitored.items()}

    @cached_property
    def probed(self) -> np.ndarray:
        """The surface at the (m, D) `probes`, as (chains, draws, m)."""
        return self._draws("monitored")

    @property
    def probes(self) -> np.ndarray:
        """Points among the events' samples, at which the surface must converge."""
        return self.model.box.from_unit(self._stored.sampler_state.probes)

    @cached_property
    def bayes_factors(self) -> dict[str, BayesFactor]:
        """For each interaction's name, the evidence for the model with it over that without."""
        self._draws("hyper")
        return self._get_stored().sampler_state.estimate_bayes_factors(
            self.model.surface, self.n_draws
        )

    @property
    def imprecise_bayes_factors(self) -> dict[str, BayesFactor]:
        """Those of `bayes_factors` whose Monte Carlo error is still above its target."""
        factors = self.bayes_factors.items()
        return {name: factor for name, factor in factors if factor.shortfall(self.target_ess) >= 1}

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat and the effective sample size of each quantity in `watched`."""
        return compute_diagnostics(self.watched, self.bayes_factors)

    @property
    def target_ess(self) -> int:
        """The effective sample size required for convergence."""
        return self.settings["sampler"]["target_ess"] or DEFAULT_TARGET_ESS

    @property
    def converged(self) -> bool:
        """Whether R-hat, the effective sample sizes and the Bayes factors meet their targets."""
        return self.n_draws > 0 and self.diagnostics.shortfall(self.target_ess) < 1

    @property
    def acceptance(self) -> dict[str, float]:
        """The acceptance rate of each move type that the cold chains proposed."""
        counts = self._get_stored().sampler_state.acceptance_counts
        rows = [(name, by_term.sum(axis=0).tolist()) for name, by_term in counts.items()]
        return {name: accepted / proposed for name, (proposed, accepted) in rows if proposed}

    @property
    def swap_acceptance(self) -> np.ndarray:
        """The swap acceptance rate of each pair of adjacent temperatures."""
        sampler_state = self._get_stored().sampler_state
        return sampler_state.swap_counts / max(
            sampler_state.n_chains * sampler_state.n_draws // sampler_state.round_draws, 1
        )

    def describe(self) -> str:
        """Return a short text summary of the run status and convergence."""
        lines = [f"The run {STATUSES[self.status]}, after {self.seconds:.0f} s."]
        if not self.n_draws:
            return "\n".join([*lines, "NOT CONVERGED: it has not finished warming up."])
        n_events, predicted = len(self.event_names), np.median(self.n_detected)
        if abs(predicted - n_events) > 3 * np.sqrt(n_events):
            lines.append(
                f"WARNING: it predicts {predicted:.3g} detections for {n_events} events. The "
                "variance cut or the range of the weights rules this posterior, not the data."
            )
        (by_rhat, rhat), (by_ess, ess) = self.diagnostics.worst_rhat, self.diagnostics.least_ess
        return "\n".join([
            *lines,
            f"{'Converged' if self.converged else 'NOT CONVERGED'}: {self.n_chains} chains of "
            f"{self.n_draws:,} draws. Minimum effective sample size {ess:.0f} "
            f"(target {self.target_ess}), "
            f"in {by_ess}; largest R-hat {rhat:.4f} of {MAX_RHAT} allowed, in {by_rhat}.",
            *(
                f"Bayes factor for a dependence of {' on '.join(factor.axes)}: {factor}"
                + (" (NOT CONVERGED)." if name in self.imprecise_bayes_factors else ".")
                for name, factor in self.bayes_factors.items()
            ),
        ])  # fmt: skip

    def catalog(self) -> Catalog:
        """Return the posterior samples and injections that the run used."""
        if self._catalog:
            return self._catalog
        if self.folder is None or not (self.folder / CATALOG_FILE).is_file():
            raise FasttriError(f"The run's {CATALOG_FILE} is not beside its result.")
        catalog = read_catalog(self.folder / CATALOG_FILE)
        if catalog.digests() != self.digests:
            raise FasttriError(f"{self.folder / CATALOG_FILE} belongs to another run.")
        return catalog

    def likelihood(self) -> Likelihood:
        """Build the likelihood that the run sampled."""
        return Likelihood(self.catalog(), self.model)
