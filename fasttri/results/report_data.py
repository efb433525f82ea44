"""The lazily computed quantities of a report."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar, get_args

import numpy as np

from fasttri.errors import FasttriError
from fasttri.model.variables import VARIABLES
from fasttri.results import axes, features, mass_statistics
from fasttri.results.axes import Interval, create_axis_grid
from fasttri.results.correlation import Correlation, compute_surveyed_ranges, correlation
from fasttri.results.detections import Detections, compute_event_intervals, detections
from fasttri.results.distributions import Curve, Moments, distribution, moments
from fasttri.results.effects import Effect, effects
from fasttri.results.estimates import Band, compute_thinning
from fasttri.results.evolution import (
    Evolution,
    compute_time_slope,
    create_mass_constraint,
    evolution,
    rate_ratio,
)
from fasttri.results.feature_search import (
    MomentSearch,
    RateSearch,
    create_event_range_grid,
    find_supported_slice,
)
from fasttri.results.interactions import sort_interaction_axes
from fasttri.results.laws import ParametricMarginal, laws
from fasttri.results.overlay import Overlay
from fasttri.results.posterior import Posterior
from fasttri.results.profiles import Profile, find_best_measured_point, profile
from fasttri.results.rates import At, Grid
from fasttri.results.reweighting import Reweighted, leave_one_out, tighter_cut
from fasttri.results.support import MAX_UNSUPPORTED, get_support
from fasttri.results.truth import TrueRate

T = TypeVar("T")

#: The default tighter cuts, as fractions of max_variance.
_CUT_FRACTIONS = (0.8, 0.6)
_MAX_DRAWS = 8000
_CURVE_DRAWS = 400
_CHANGE_POINT_DRAWS = 200
_TREND_VALUE_COUNT = 14
_MAX_BIN_UNSUPPORTED_FRACTION = 0.95


class ReportData:
    """The quantities in the report of one run.

    An unavailable quantity is None or empty, and `skipped` holds the reason.

    Parameters
    ----------
    result
        The posterior draws.
    redshifts
        The two ascending redshifts to compare.
    mass
        The mass, in solar masses, at which their rates are compared.
    truth
        The true rate of a simulated catalog, if known.
    cuts
        Tighter variance cuts to test by reweighting.
    overlay
        External results to plot for comparison.
    """

    def __init__(
        self,
        result: Posterior,
        redshifts: Sequence[float] | None = None,
        mass: float | None = None,
        truth: TrueRate | None = None,
        cuts: Sequence[float] | None = None,
        overlay: Overlay | None = None,
    ) -> None:
        self.result, self.truth, self.requested_mass, self.overlay = result, truth, mass, overlay
        self._totals: dict[float | None, tuple[np.ndarray, np.ndarray | None]] = {}
        self.skipped: dict[str, str] = {}
        self.redshifts: Interval | None = None
        if redshifts is not None or axes.has_volumetric_rate(result):
            self.redshifts = axes.resolve_redshift_pair(result, redshifts)
        for name, value in create_mass_constraint(result, mass).items():
            axes.check_within(result, name, [value])
        if truth:
            truth.check_axes(result)
        max_variance = result.model.settings.max_variance
        default_cuts = (
            [fraction * max_variance for fraction in _CUT_FRACTIONS]
            if np.isfinite(max_variance)
            else [1.0]
        )
        self.cuts = default_cuts if cuts is None else list(cuts)
        if not all(0 < cut < np.inf for cut in self.cuts):
            raise FasttriError(f"Variance cuts must be finite and above 0, not {self.cuts}.")

    def _try_compute(self, section: str, compute: Callable[[], T]) -> T | None:
        try:
            return compute()
        except FasttriError as error:
            self.skipped[section] = str(error)
            return None

    @cached_property
    def evolution(self) -> Evolution | None:
        """The rate at the two redshifts, along an axis that can evolve."""
        if self.redshifts and not axes.can_evolve(self.result):
            self.skipped["evolution"] = "The model keeps the same shape at every redshift."
            return None
        return self._try_compute(
            "evolution", lambda: evolution(self.result, self.redshifts, self.truth)
        )

    @cached_property
    def mass(self) -> float | None:
        """The mass of the claim that the rate rises. Without one, the claim is of the total."""
        curves = self.evolution
        if (
            self.requested_mass is None
            and curves
            and curves.name == axes.get_mass_axis(self.result)
        ):
            return curves.find_most_probable_increase()
        return self.requested_mass

    @cached_property
    def claim_thin(self) -> int:
        """The thinning stride of `ratio`."""
        at = {"redshift": self.redshifts} if self.redshifts else {}
        grid = Grid(self.result, {**at, **create_mass_constraint(self.result, self.mass)})
        return compute_thinning(self.result, grid.get_draw_budget(_MAX_DRAWS))

    @cached_property
    def ratio(self) -> np.ndarray | None:
        """Each draw's ratio of the two rates of the claim."""
        if self.redshifts:
            at = {"redshift": self.redshifts[1], **create_mass_constraint(self.result, self.mass)}
            if not get_support(self.result).contains(at):
                point = " and ".join(f"{name} = {value:g}" for name, value in at.items())
                self.skipped["claim"] = f"No injections are found near {point}."
                return None
        return self._try_compute(
            "claim", lambda: rate_ratio(self.result, self.redshifts, self.mass, self.claim_thin)
        )

    @cached_property
    def time_slopes(self) -> dict[Interval, np.ndarray]:
        """The claim's slope of ln R against ln t, in each half of its range of redshifts."""
        if self.ratio is None or not self.redshifts:
            return {}
        (near, far), thin = self.redshifts, self.curve_thin
        pairs = itertools.pairwise([near, (near + far) / 2, far])
        return {pair: compute_time_slope(self.result, pair, self.mass, thin) for pair in pairs}

    @cached_property
    def claim(self) -> Profile | None:
        """The two rates of the claim."""
        if not self.redshifts:
            return None
        at: At = {"redshift": self.redshifts, **create_mass_constraint(self.result, self.mass)}
        return profile(self.result, at, self.truth, 4000)

    @cached_property
    def leave_one_out_estimates(self) -> dict[str, Reweighted]:
        """The leave-one-out probability of a rate increase, by event."""
        if self.ratio is None:
            return {}
        return leave_one_out(self.result, self.ratio > 1, self.claim_thin)

    @cached_property
    def tighter_cuts(self) -> dict[float, Reweighted]:
        """The probability of a rate increase under each of `cuts`."""
        if self.ratio is None:
            return {}
        rises = self.ratio > 1
        return {cut: tighter_cut(self.result, rises, cut, self.claim_thin) for cut in self.cuts}

    def total(self, redshift: float | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The draws and the truth of the total rate at a redshift, or of the total count."""
        if redshift in self._totals:
            return self._totals[redshift]
        grid = self._create_total_grid(redshift)
        rates = grid.rates(self.result, compute_thinning(self.result, grid.get_draw_budget(4000)))
        truth = self.truth.evaluate_on_grid(self.result, grid) if self.truth else None
        return self._totals.setdefault(redshift, (rates, truth))

    def _create_total_grid(self, redshift: float | None) -> Grid:
        # A single number can afford a finer quadrature than a curve.
        resolution = max(4 / 2 ** len(axes.get_density_axes(self.result)), 1)
        return Grid(
            self.result, {} if redshift is None else {"redshift": redshift}, None, resolution
        )

    def is_total_unsupported(self, redshift: float | None) -> bool:
        """Return whether undetectable binaries make up much of the total rate at `redshift`."""
        grid = Grid(self.result, {} if redshift is None else {"redshift": redshift})
        return bool(grid.compute_unsupported_fraction() > MAX_UNSUPPORTED)

    @cached_property
    def is_kappa_unsupported(self) -> bool:
        """Whether κ depends on a rate that the survey does not measure."""
        assert self.redshifts
        if axes.can_evolve(self.result):
            return any(map(self.is_total_unsupported, self.redshifts))
        # All binaries share one κ, so those that are detected measure it.
        return not get_support(self.result).contains({"redshift": self.redshifts[1]})

    @cached_property
    def kappa(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """The draws and the truth of the total rate's exponent between the two redshifts."""
        if not self.redshifts:
            return None
        (near, true_near), (far, true_far) = map(self.total, self.redshifts)
        true_kappa = None
        if true_near is not None and true_far is not None:
            true_kappa = mass_statistics.compute_growth_exponent(
                true_near, true_far, self.redshifts
            )
        return mass_statistics.compute_growth_exponent(near, far, self.redshifts), true_kappa

    @cached_property
    def curve_thin(self) -> int:
        """The thinning stride of the distributions."""
        return compute_thinning(self.result, _CURVE_DRAWS)

    def distribution(self, name: str) -> Curve:
        """The rate along any variable, at the lower redshift."""
        assert self.redshifts
        redshift = None if name == "redshift" else self.redshifts[0]
        return distribution(self.result, name, None, redshift, None, self.curve_thin)

    @cached_property
    def supported_primaries(self) -> Curve | None:
        """`primaries`, restricted to the survey support."""
        if not (curve := self.primaries):
            return None
        curve = features.select_values(curve, find_supported_slice(self.result, curve))
        return curve if len(curve.values) > 1 else None

    @cached_property
    def primaries(self) -> Curve | None:
        """The spectrum of the primary mass. Where this is None, so are all other variables'."""
        if not self.redshifts:
            return None
        return self._try_compute("distributions", lambda: self.distribution("mass_1"))

    @cached_property
    def bin_rates(self) -> dict[Interval, mass_statistics.BinRate]:
        """The rate in each primary-mass bin that has survey support."""
        if not (self.primaries and self.redshifts):
            return {}
        rates = mass_statistics.compute_bin_rates(self.result, self.redshifts[0], self.curve_thin)
        # An upper limit with next to no support would only restate the prior.
        return {
            bounds: x
            for bounds, x in rates.items()
            if x.unsupported_fraction < _MAX_BIN_UNSUPPORTED_FRACTION
        }

    @cached_property
    def _rate_searches(self) -> dict[str, RateSearch]:
        """The supported rate along the model's mass and each axis but the redshift, by name."""
        if not (self.primaries and self.redshifts):
            return {}
        names = [axes.get_main_variables(self.result)[0], *axes.get_density_axes(self.result)]
        options = None, self.redshifts[0], None, self.curve_thin
        return {
            name: search
            for name in dict.fromkeys(names)
            if (
                search := self._try_compute(
                    f"features of {name}", partial(RateSearch, self.result, name, *options)
                )
            )
        }

    @cached_property
    def peaks(self) -> list[mass_statistics.Peak]:
        """Those of the spectrum in the mass that the model describes."""
        if not self.supported_primaries:
            return []
        search = self._rate_searches.get(axes.get_main_variables(self.result)[0])
        return mass_statistics.peaks(search.curve, search.prior) if search else []

    @cached_property
    def gaps(self) -> list[features.Gap]:
        """Each variable's probable gaps, or else the one gap of its whole range."""
        gaps = []
        for name, search in self._rate_searches.items():
            if curves := self._try_compute(f"gaps in {name}", search.select_gap_curves):
                gaps += features.measure_separate_gaps(*curves)
        return gaps

    @cached_property
    def upper_edges(self) -> list[features.UpperEdge]:
        """The upper edge of each variable."""
        return [search.find_upper_edge() for search in self._rate_searches.values()]

    @cached_property
    def change_points(self) -> list[features.ChangePoint]:
        """For each pair of axes that the model links, those of the mean and of the width."""
        if not (self.primaries and self.redshifts):
            return []
        change_points, thin = [], compute_thinning(self.result, _CHANGE_POINT_DRAWS)
        for name, given in self.dependent_pairs:
            redshift = None if given == "redshift" else self.redshifts[0]
            create_search = partial(
                MomentSearch, self.result, name, given, None, redshift, None, thin
            )
            if search := self._try_compute(f"change of {name} with {given}", create_search):
                change_points += [search.find_change_point(m) for m in get_args(features.Moment)]
        return change_points

    @cached_property
    def trends(self) -> list[Moments]:
        """For each pair of axes that the model links, the one's moments along the other."""
        if not (self.primaries and self.redshifts):
            return []
        pair_moments = []
        for name, given in self.dependent_pairs:
            redshift = None if given == "redshift" else self.redshifts[0]
            values = create_event_range_grid(self.result, given, _TREND_VALUE_COUNT)
            pair_moments.append(
                moments(self.result, name, given, values, redshift, None, self.curve_thin)
            )
        return pair_moments

    def spectrum(self, redshift: float | None) -> Profile | None:
        """The rate along the first axis in which it is a density, at a redshift."""
        if redshift is None or not (names := axes.get_density_axes(self.result)):
            return None
        for candidate in (self.evolution.near, self.evolution.far) if self.evolution else ():
            if candidate.at["redshift"] == redshift:
                return candidate
        at: At = {"redshift": redshift, names[0]: create_axis_grid(self.result, names[0], 40)}
        return profile(self.result, at, max_draws=_CURVE_DRAWS)

    @cached_property
    def has_local_rate(self) -> bool:
        """Whether the report gives the rate at redshift 0."""
        is_finite = self.result.model.surface.is_smooth and self.redshifts is not None
        return is_finite and axes.get_variable_bounds(self.result, "redshift")[0] == 0

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """The effect of each term of an additive surface."""
        if not self.result.model.surface.additive:
            return {}
        return effects(self.result, compute_thinning(self.result, 600), self.truth)

    @cached_property
    def history(self) -> Profile | None:
        """The claim's rate against redshift, a little beyond its two redshifts."""
        if not self.redshifts:
            return None
        (near, far), (low, high) = self.redshifts, axes.get_variable_bounds(self.result, "redshift")
        first = 0.0 if self.has_local_rate else max(near / 2, low)
        redshifts = np.linspace(first, min(1.5 * far, high), 30)
        at: At = {"redshift": redshifts, **create_mass_constraint(self.result, self.mass)}
        return profile(self.result, at, self.truth)

    @cached_property
    def point(self) -> dict[str, float]:
        """The point at which the rate is best constrained."""
        return find_best_measured_point(self.result)

    def _compute_slice(self, sizes: dict[str, int]) -> Profile:
        grid_points = {
            name: create_axis_grid(self.result, name, size) for name, size in sizes.items()
        }
        fixed = {name: value for name, value in self.point.items() if name not in grid_points}
        return profile(self.result, {**grid_points, **fixed}, self.truth)

    @cached_property
    def slices(self) -> list[Profile]:
        """Along each axis through `point`, where that says more than the marginals do."""
        names = axes.get_density_axes(self.result)
        return [self._compute_slice({name: 100}) for name in names if len(names) > 1]

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """All pairs of axes."""
        return list(itertools.combinations(axes.get_ordered_axes(self.result), 2))

    @cached_property
    def linked_pairs(self) -> list[tuple[str, str]]:
        """The pairs of axes whose dependence is inferred, and not assumed."""
        return [pair for pair in self.pairs if axes.are_linked(self.result, *pair)]

    @cached_property
    def dependent_pairs(self) -> list[tuple[str, str]]:
        """Each (variable, given) whose dependence a term or a parametric model describes."""
        pairs = list(self.linked_pairs)
        for model in self.result.model.distributions:
            names = [name for name in model.columns if name not in model.given]
            pairs += [(names[0], given) for given in model.given if len(names) == 1]
        known_pairs = (sort_interaction_axes(pair) for pair in pairs if {*pair} <= {*VARIABLES})
        return list(dict.fromkeys((name, given) for name, given in known_pairs))

    @cached_property
    def maps(self) -> list[Profile]:
        """The 2D slice through `point` for each linked pair of axes, or else for the first."""
        pairs = self.linked_pairs or self.pairs[:1]
        return [self._compute_slice({first: 56, second: 36}) for first, second in pairs]

    @cached_property
    def marginals(self) -> list[Profile]:
        """The rate along each axis, integrated over the others, at the lower redshift."""
        return [self.marginal(name) for name in axes.get_ordered_axes(self.result)]

    def marginal(self, name: str) -> Profile:
        """Compute the rate along axis `name`, integrated over the others, at the lower redshift."""
        if self.evolution and self.evolution.name == name:
            return self.evolution.near
        fixed = {"redshift": self.redshifts[0]} if self.redshifts else {}
        grid_points = create_axis_grid(self.result, name, 80 if len(self.result.axes) < 3 else 32)
        return profile(self.result, {**fixed, name: grid_points}, self.truth)

    @cached_property
    def parametric_marginals(self) -> dict[str, ParametricMarginal]:
        """The marginal distributions of the parametric factors."""
        hyper = self.truth.hyper if self.truth else None
        return laws(self.result, self.mass, compute_thinning(self.result, 1000), hyper)

    @cached_property
    def detections(self) -> Detections | None:
        """The posterior predictive check."""
        return self._try_compute("fit", lambda: detections(self.result))

    @cached_property
    def events(self) -> dict[str, tuple[Band, Band]]:
        """For each variable, the events' intervals as given and as reweighted."""
        if not (predictive_check := self.detections):
            return {}
        names = axes.get_main_variables(self.result)
        return {
            name: compute_event_intervals(self.result, predictive_check, name) for name in names
        }

    @cached_property
    def correlations(self) -> list[Correlation]:
        """Of each pair of axes, over the ranges that the survey covers."""
        within = compute_surveyed_ranges(self.result, self.detections) if self.detections else {}
        redshift = self.redshifts[0] if self.redshifts else None
        if self.linked_pairs and not self.detections:
            self.skipped["correlations"] = "They need the data, to tell which ranges are surveyed."
            return []
        if len(self.linked_pairs) < len(self.pairs):
            self.skipped["correlations"] = (
                "Axes that no interaction links are independent by assumption."
            )
        result, truth = self.result, self.truth
        return [correlation(result, *pair, within, redshift, truth) for pair in self.linked_pairs]
