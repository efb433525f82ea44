"""The population likelihood (Eq. C1) and its Monte Carlo variance.

With y = (dN/dθ) / prior at each sample or found injection:

    ln L     = Σ_j ln(mean of y over event j) - N_det,    N_det = Σ y / N_gen
    variance = Σ_j (Σ y² / (Σ y)² - 1 / n_j)  +  Σ y² / N_gen² - N_det² / N_gen

On a smooth surface the injections' part of the variance is taken at N_det = N, the number of
events, so that the cut does not depend on the intercept.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fasttri.config import Config
from fasttri.data.load import load_catalog
from fasttri.data.tables import AnyCatalog, Catalog
from fasttri.errors import FasttriError
from fasttri.kernels.cells import compute_selection_terms
from fasttri.kernels.integral import compute_integral_gradient
from fasttri.kernels.simd import allocate_aligned
from fasttri.likelihood.derivatives import compute_log_sum_derivatives
from fasttri.likelihood.packing import PackedData, get_factor_columns
from fasttri.likelihood.points import build_point_catalog
from fasttri.likelihood.summation import GroupSums, Summation, WeightCache
from fasttri.likelihood.uncovered import UncoveredSamples, find_uncovered_rows
from fasttri.model.base import Model, parse_named_values
from fasttri.model.coverage import find_data_errors
from fasttri.model.distributions.base import Hyper
from fasttri.model.factors import Factor
from fasttri.model.population import Population
from fasttri.model.settings import MeshSettings, ModelSettings
from fasttri.surface.surface import INTERCEPT_KEY, Vertices

#: The type of the packed rows, by the value of `precision`.
_DTYPES = {"double": np.float64, "single": np.float32}


@dataclass(frozen=True)
class Evaluation:
    """The likelihood at one state, before the variance cut.

    Attributes
    ----------
    log_likelihood, variance
        ln L and its Monte Carlo variance.
    n_detected
        The expected number of detections, N_det.
    event_log_likelihoods, event_variances
        The contribution of each event, of shape (n_events,).
    selection_variance
        The contribution of the injections to `variance`.
    log_marginal
        The sampling target: ln L or, on a smooth surface, ln of L marginalised over the intercept,
        up to a constant.
    uncovered_events
        The expected number of events that lie where no injection was found; 0 if it has no bound.
    """

    log_likelihood: float
    variance: float
    n_detected: float
    event_log_likelihoods: np.ndarray
    event_variances: np.ndarray
    selection_variance: float
    log_marginal: float
    uncovered_events: float = 0.0

    def raised(self, level: float) -> "Evaluation":
        """Return the evaluation after adding `level` to the log rate of a smooth surface."""
        n_detected = float(self.n_detected * np.exp(level))
        log_means = self.event_log_likelihoods + level
        return replace(
            self,
            log_likelihood=float(log_means.sum() - n_detected),
            n_detected=n_detected,
            event_log_likelihoods=log_means,
        )


def estimate_memory_bytes(n_rows: int, n_axes: int, workers: int) -> int:
    """Estimate the total memory of a run on `n_rows` samples and injections, in bytes.

    Parameters
    ----------
    n_rows
        The total number of samples and injections.
    n_axes
        The number of axes.
    workers
        The number of worker processes.

    Returns
    -------
    int
        The memory of all processes, in bytes.
    """
    table_bytes, packed_bytes, worker_bytes = 64, 4 * (n_axes + 7) + 4, 16
    return (
        n_rows * (table_bytes + packed_bytes + workers * worker_bytes)
        + (300 + 50 * workers) * 2**20
    )


class Likelihood:
    """The likelihood of `model` on a catalogue, which is packed once.

    A state is `nodes` (k, D + 1: position, then weight), `corner_weights` (in the order of
    `itertools.product` over the bounds) and `hyper` (names to floats; fixed ones are optional). On
    the additive surface the first two map each term's name to its array, and `hyper` also holds the
    intercept, "level". Without axes, the first two are empty dicts.

    Parameters
    ----------
    catalog
        The events and any found injections.
    model
        The surface, the factors and their priors.
    precision
        "double", or "single" to store the rows as float32, which is about twice as fast. A state
        that float32 arithmetic cannot resolve is evaluated in float64, from the same rows.
    """

    def __init__(self, catalog: AnyCatalog, model: Model, precision: str = "double") -> None:
        if not (isinstance(precision, str) and precision in _DTYPES):
            raise FasttriError(f'precision must be "double" or "single"; got {precision!r}.')
        # A stored run stays readable, even if its data fail the current validation.
        if not model.stored and (errors := find_data_errors(model, catalog)):
            raise FasttriError("\n".join(errors))
        self.model, self.precision = model, precision
        self.event_names = [event.name for event in catalog.events]
        self.has_injections = bool(catalog.injections)
        self.analysis_time = catalog.injections.analysis_time if catalog.injections else None
        self.data = PackedData(model, catalog, _DTYPES[precision])
        #: The bound on each event's term of the variance.
        self.max_event_variance = model.settings.resolve_max_event_variance(self.data.n_events)
        #: The bound on `Evaluation.uncovered_events`.
        self.max_uncovered_events = model.settings.get_max_uncovered_events()
        #: The flat indices of the packed samples that count towards it.
        self.uncovered_rows = rows = (
            find_uncovered_rows(model.surface, self.data)
            if self.max_uncovered_events < np.inf and self.has_injections
            else np.empty(0, int)
        )
        self._uncovered = UncoveredSamples(self.data, rows) if len(rows) else None
        #: The tables of a population, which `fasttri.sample` stores in its result.
        self.catalog = catalog if isinstance(catalog, Catalog) else None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"catalog": None}  # workers need only the packed data

    def to_single_precision(self) -> Self:
        """Return this likelihood if its precision is "single", and otherwise such a copy."""
        if self.precision == "single":
            return self
        converted = copy.copy(self)
        converted.precision, converted.catalog = "single", self.catalog
        converted.data = self.data.convert_rows(_DTYPES["single"])
        return converted

    @classmethod
    def from_config(
        cls,
        config: str | Path | Config,
        factors: Sequence[Factor] = (),
        *,
        precision: str = "double",
    ) -> Self:
        """Create the likelihood of `config`, multiplied by any user-defined `factors`.

        Parameters
        ----------
        config
            A config, or the path of its TOML file.
        factors
            User-defined distributions, in addition to those that the config names.
        precision
            "double" or "single".

        Returns
        -------
        Self
            The likelihood, with its catalog loaded.
        """
        config = config if isinstance(config, Config) else Config.load(config)
        model = Population(config.model, config.priors, config.import_factors(factors))
        return cls(load_catalog(config.data), model, precision)

    @classmethod
    def from_arrays(
        cls,
        events: Any,
        injections: Any,
        total_generated: float | None = None,
        analysis_time: float | None = None,
        *,
        priors: Mapping[str, Any] | None = None,
        factors: Sequence[Factor] = (),
        precision: str = "double",
        **model: Any,
    ) -> Self:
        """Create the likelihood of a binary population from tables in memory.

        Parameters
        ----------
        events, injections
            One table of posterior samples per event, and one table of found injections.
        total_generated, analysis_time
            The number of generated injections, and the observing time in years.
        priors, factors
            Overrides of the hyperpriors, and user-defined factors.
        precision
            "double" or "single".
        **model
            The keys of a config's `[model]` table.
        """
        population = Population(ModelSettings.parse(model, "model"), priors, factors)
        catalog = Catalog.from_tables(events, injections, total_generated, analysis_time)
        return cls(catalog, population, precision)

    @classmethod
    def from_points(
        cls,
        events: Iterable[Any],
        injections: Any = None,
        total_generated: float | None = None,
        *,
        priors: Mapping[str, Any] | None = None,
        factors: Sequence[Factor] = (),
        precision: str = "double",
        **mesh: Any,
    ) -> Self:
        """Create the likelihood of generic data with arbitrary axis names.

        Parameters
        ----------
        events
            Each is a point (D,), samples (n, D), or a dict of columns with an optional `prior`.
        injections, total_generated
            The found injections and the number generated. Without them there is no selection
            effect, and N_det is the exact integral of Eq. A4.
        priors, factors
            Overrides of the hyperpriors, and user-defined factors.
        precision
            "double" or "single".
        **mesh
            The keys of `MeshSettings`; `axes` is required.
        """
        model = Model(MeshSettings.parse(mesh, "model"), priors, factors)
        axes, columns = model.box.names, get_factor_columns(model)
        catalog = build_point_catalog(axes, events, injections, total_generated, columns)
        return cls(catalog, model, precision)

    def __call__(self, nodes: Any, corner_weights: Any, hyper: Hyper | None = None) -> float:
        """Return ln L at a state, or -inf if it fails the variance cut."""
        return self._apply_variance_cut(self.evaluate(nodes, corner_weights, hyper))

    def evaluate(self, nodes: Any, corner_weights: Any, hyper: Hyper | None = None) -> Evaluation:
        """Compute ln L and its components at a state, ignoring the variance cut.

        Parameters
        ----------
        nodes
            The (k, D + 1) physical coordinates and weights; on the additive surface, a dict of them
            by term name.
        corner_weights
            The (2**D,) corner weights; on the additive surface, a dict of them by term name.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        Evaluation
            ln L and its components.
        """
        return self.evaluate_vertices(*self._parse_state(nodes, corner_weights, hyper))

    def _parse_state(
        self, nodes: Any, corner_weights: Any, hyper: Hyper | None = None
    ) -> tuple[Vertices, dict[str, float]]:
        hyper = parse_named_values(hyper, "hyper")
        return self.model.surface.parse_vertices(
            nodes, corner_weights, hyper
        ), self.model.complete_hyper(hyper)

    def batch(self, states: Iterable[tuple]) -> np.ndarray:
        """Evaluate several states in one pass over the data.

        Parameters
        ----------
        states
            Tuples of (nodes, corner_weights, hyper).

        Returns
        -------
        ndarray of shape (n_states,)
            ln L, or -inf where a state fails the variance cut.
        """
        if (
            self.model.array_factors
        ):  # the row weights differ between states, so one pass is impossible
            return np.array([self(*state) for state in states])
        if not (parsed := [self._parse_state(*state) for state in states]):
            return np.empty(0)
        constants = np.array([self.model.product.compute_constants(hyper) for _, hyper in parsed])
        summation = self.create_summation([vertices for vertices, _ in parsed])
        sums = summation.compute_sums(self.data.arrays["weights"], constants)
        evaluations = self._build_evaluations(summation, sums, [hyper for _, hyper in parsed])
        return np.array([self._apply_variance_cut(evaluation) for evaluation in evaluations])

    def gradient(
        self, nodes: Any, corner_weights: Any, hyper: Hyper | None = None
    ) -> tuple[Any, Any]:
        """Differentiate ln L with respect to the weights of a state.

        Returns
        -------
        node_gradients, corner_gradients
            Shapes (k,) and (2^D,). On the additive surface each is a dict by term name, and the
            derivatives of any one term sum to the derivative with respect to the intercept.
        """
        surface, (vertices, hyper) = (
            self.model.surface,
            self._parse_state(nodes, corner_weights, hyper),
        )
        if not surface.terms:
            return {}, {}
        summation = self.create_summation([vertices])
        evaluation, row_values = self._compute_row_fractions(summation, hyper)
        multipliers = self._compute_group_derivatives(evaluation)
        gradients = summation.spread_to_vertices(row_values, multipliers)
        node_gradients, corner_gradients = [], []
        for term, term_vertices, simplices, gradient in zip(
            surface.terms, vertices, summation.simplices[0], gradients, strict=True
        ):
            box = term.box
            if not self.has_injections:
                gradient -= compute_integral_gradient(
                    simplices, term_vertices, box.log_jacobian_slopes, box.log_volume
                )
            node_gradients.append(gradient[box.n_corners :])
            corner_gradients.append(gradient[: box.n_corners])
        return surface.label_by_term(node_gradients), surface.label_by_term(corner_gradients)

    def hyper_gradient(
        self, nodes: Any, corner_weights: Any, hyper: Hyper | None = None
    ) -> dict[str, float]:
        """Differentiate ln L with respect to the built-in hyperparameters, ignoring the cut.

        Returns
        -------
        dict
            The derivative for each built-in hyperparameter, fixed or not, and on the additive
            surface for "level". It is one-sided at the edge of a parameter's domain. The
            hyperparameters of user-defined factors are held constant, and have no entry.
        """
        vertices, hyper = self._parse_state(nodes, corner_weights, hyper)
        summation = self.create_summation([vertices])
        weights, constants = self._compute_factor_inputs(hyper)
        sums = summation.compute_sums(weights, constants)
        (evaluation,) = self._build_evaluations(summation, sums, [hyper])
        if not (np.isfinite(sums.log_sums).all() and np.isfinite(evaluation.log_likelihood)):
            raise FasttriError(
                "hyper_gradient needs a finite ln L and a positive N_det; got "
                f"{evaluation.log_likelihood:g} and {evaluation.n_detected:g} at hyper = {hyper}."
            )
        derivatives = compute_log_sum_derivatives(
            self.model, summation, weights, hyper, sums.log_sums[0]
        ) @ self._compute_group_derivatives(evaluation)
        gradient = dict(zip(self.model.parameters, derivatives.tolist(), strict=True))
        if self.model.surface.additive:
            gradient[INTERCEPT_KEY] = self.data.n_events - evaluation.n_detected
        return gradient

    def _compute_group_derivatives(self, evaluation: Evaluation) -> np.ndarray:
        """Return the derivative of ln L with respect to ln of each group's sum."""
        derivatives = np.ones(len(self.data.counts))
        derivatives[self.data.n_events :] = -evaluation.n_detected
        return derivatives

    def rough_level(self) -> float:
        """Estimate the constant log rate at which N_det equals the number of events."""
        surface = self.model.surface
        flat = surface.join_terms([term.box.corner_vertices for term in surface.terms])
        evaluation = self.evaluate_vertices(
            flat, self.model.build_hyper_dict(self.model.get_initial_hyper())
        )
        return float(np.log(self.data.n_events / evaluation.n_detected))

    def rough_state(self) -> tuple[Any, Any, dict[str, float]]:
        """Return (nodes, corner_weights, hyper) of a flat surface with N_det = n_events."""
        surface, level = self.model.surface, self.rough_level()
        hyper = self.model.build_hyper_dict(self.model.get_initial_hyper())
        if surface.additive:
            hyper[INTERCEPT_KEY], level = level, 0.0
        nodes = [np.empty((0, term.box.n_axes + 1)) for term in surface.terms]
        corners = [np.full(term.box.n_corners, level) for term in surface.terms]
        return surface.label_by_term(nodes), surface.label_by_term(corners), hyper

    def evaluate_vertices(
        self, vertices: Vertices, hyper: Hyper, keep: WeightCache | None = None
    ) -> Evaluation:
        """Evaluate kernel `vertices` and a complete `hyper`, without validation.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        hyper
            The hyperparameter values, by name.
        keep
            If given, it receives each row's weight times its factors.

        Returns
        -------
        Evaluation
            ln L and its components.
        """
        summation, inputs = self.create_summation([vertices]), self._compute_factor_inputs(hyper)
        if keep is not None:
            keep.hyper = dict(hyper)
        return self._build_evaluations(summation, summation.compute_sums(*inputs, keep), [hyper])[0]

    def evaluate_kept(self, vertices: Vertices, cached_weights: WeightCache) -> Evaluation:
        """Evaluate `vertices` with the `cached_weights` that `evaluate_vertices` wrote.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        cached_weights
            The row weights, multiplied by the factors.

        Returns
        -------
        Evaluation
            ln L and its components.
        """
        summation = self.create_summation([vertices])
        sums = summation.compute_cached_sums(cached_weights)
        if sums is None:
            return self.evaluate_vertices(vertices, cached_weights.hyper)
        return self._build_evaluations(summation, sums, [cached_weights.hyper])[0]

    def row_shares(self, vertices: Vertices, hyper: Hyper) -> tuple[Evaluation, np.ndarray]:
        """Return the evaluation and the (n_blocks, BLOCK) row weights, normalised per group.

        Parameters
        ----------
        vertices
            One (n, D + 1) array of unit coordinates and weights per term.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        tuple[Evaluation, np.ndarray]
            The evaluation and the (n_blocks, BLOCK) normalised weights.
        """
        return self._compute_row_fractions(self.create_summation([vertices]), hyper)

    def _compute_row_fractions(
        self, summation: Summation, hyper: Hyper
    ) -> tuple[Evaluation, np.ndarray]:
        fractions = allocate_aligned(self.data.arrays["weights"].shape, summation.dtype)
        sums = summation.compute_sums(*self._compute_factor_inputs(hyper), fractions=fractions)
        return self._build_evaluations(summation, sums, [hyper])[0], fractions

    def create_summation(self, states: Sequence[Vertices]) -> Summation:
        """Triangulate `states`, for passes over the packed rows."""
        return Summation(self.data, self.model, states)

    def _compute_factor_inputs(self, hyper: Hyper) -> tuple[np.ndarray, np.ndarray]:
        """Return the `weights` and `constants` of `Summation.compute_sums` for one state."""
        constants = self.model.product.compute_constants(hyper)
        return self.factor_weights(self.data.arrays, hyper), constants[None]

    def factor_weights(self, arrays: Mapping[str, np.ndarray], hyper: Hyper) -> np.ndarray:
        """Return the weights of packed `arrays`, multiplied by the user-defined factors.

        Parameters
        ----------
        arrays
            The packed arrays, with the keys `weights` and `columns`.
        hyper
            The hyperparameter values, by name.

        Returns
        -------
        np.ndarray
            An array with the shape of `arrays["weights"]`; not a copy if there are no factors.
        """
        weights = arrays["weights"]
        if self.model.array_factors:
            flat = (column.reshape(-1) for column in arrays["columns"])
            columns = dict(zip(get_factor_columns(self.model), flat, strict=True))
            for factor in self.model.array_factors:
                weights = weights * factor.compute_density(columns, hyper).reshape(weights.shape)
        return weights

    def compute_variance_ratio(self, evaluation: Evaluation) -> float:
        """Return the largest ratio of a quantity of the cut to its bound; it allows up to 1."""
        if not np.isfinite(evaluation.variance):
            return np.inf
        return max(
            evaluation.variance / self.model.settings.max_variance,
            float(evaluation.event_variances.max()) / self.max_event_variance,
            evaluation.uncovered_events / self.max_uncovered_events,
        )

    def _apply_variance_cut(self, evaluation: Evaluation) -> float:
        return (
            evaluation.log_likelihood if self.compute_variance_ratio(evaluation) <= 1 else -np.inf
        )

    def _build_evaluations(
        self, summation: Summation, sums: GroupSums, hypers: Sequence[Hyper]
    ) -> list[Evaluation]:
        log_means = sums.log_sums + (self.data.log_scales - np.log(self.data.counts))
        variances = sums.square_fractions - 1 / self.data.counts
        parts = zip(log_means, variances, summation.states, summation.simplices, strict=True)
        with np.errstate(invalid="ignore", over="ignore"):
            counts = map(self._count_uncovered_events, summation.simplices, hypers, sums.log_sums)
            return [
                self._build_evaluation(*state, count)
                for state, count in zip(parts, counts, strict=True)
            ]

    def _count_uncovered_events(
        self, simplices: list[np.ndarray], hyper: Hyper, log_sums: np.ndarray
    ) -> float:
        if not self._uncovered:
            return 0.0
        weights = self.factor_weights(self._uncovered.arrays, hyper)
        return self._uncovered.count_events(self.model, simplices, hyper, weights, log_sums)

    def _build_evaluation(
        self,
        log_means: np.ndarray,
        variances: np.ndarray,
        vertices: Vertices,
        simplices: Sequence[np.ndarray],
        uncovered_events: float,
    ) -> Evaluation:
        n_events = self.data.n_events
        if self.has_injections:
            n_detected = float(np.exp(log_means[-1]))
            relative_variance = float(variances[-1]) if n_detected else 0.0
        else:
            n_detected, relative_variance = (
                self.model.box.integrate_rate(vertices[0], simplices[0]),
                0.0,
            )
        selection, selection_variance = compute_selection_terms(
            n_detected, relative_variance, n_events, self.model.surface.is_smooth
        )
        log_means, variances = log_means[:n_events], variances[:n_events]
        variances[log_means == -np.inf] = np.inf
        return Evaluation(
            float(log_means.sum() - n_detected),
            float(variances.sum() + selection_variance),
            n_detected,
            log_means,
            variances,
            selection_variance,
            float(log_means.sum() - selection),
            uncovered_events,
        )
