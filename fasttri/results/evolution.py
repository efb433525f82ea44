"""How the rate changes between two redshifts, in size (the paper's Figure 2) and in shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fasttri.errors import FasttriError
from fasttri.results.axes import (
    Interval,
    create_axis_grid,
    get_density_axes,
    get_evolving_axis,
    get_mass_axis,
    resolve_redshift_pair,
)
from fasttri.results.estimates import Band, band, compute_thinning, estimate
from fasttri.results.posterior import Posterior
from fasttri.results.profiles import Profile, round_and_clip
from fasttri.results.rates import Grid
from fasttri.results.truth import TrueRate

_MAX_DRAWS = 8000


@dataclass(frozen=True, repr=False)
class Evolution:
    """The rate along the axis `name` at two redshifts, integrated over any other axes."""

    name: str
    values: np.ndarray
    near: Profile
    far: Profile
    #: The rate at the higher redshift over that at the lower.
    ratio: Band
    #: The probability that this ratio is above 1, and its Monte Carlo error.
    probability: np.ndarray
    error: np.ndarray
    #: The ratio of the two total rates, which is that of (1 + z)^κ.
    overall: Band
    #: Each draw's ratio over its `overall`, which is 1 everywhere if the shape does not change.
    shapes: np.ndarray
    #: The range that the survey covers at both redshifts, or else the whole axis.
    within: Interval
    #: Each draw's `overall` and `shapes`, with the total rate replaced by that `within`.
    supported_overall: np.ndarray
    supported_shapes: np.ndarray

    def __repr__(self) -> str:
        near, far = (float(profile.at["redshift"]) for profile in (self.near, self.far))
        return f"Evolution(along {len(self.values)} values of {self.name}, z = {near:g} to {far:g})"

    @property
    def unsupported(self) -> np.ndarray:
        """The mask of values outside the survey support at either redshift."""
        return self.near.unsupported | self.far.unsupported

    def interpolate(self, shapes: np.ndarray, value: float) -> np.ndarray:
        """Return (chains, draws, values) `shapes` at one value of the axis.

        Parameters
        ----------
        shapes
            Shape (chains, draws, values).
        value
            Coordinate on the axis.

        Returns
        -------
        np.ndarray
            Shape (chains, draws), interpolated in the logarithm.
        """
        fractional_index = np.interp(value, self.values, range(len(self.values)))
        weights = np.maximum(1 - np.abs(np.arange(len(self.values)) - fractional_index), 0)
        return np.exp(np.log(shapes[..., weights > 0]) @ weights[weights > 0])

    def find_most_significant_change(self) -> float:
        """Return the data-constrained value at which the change of shape is most significant."""
        return self._select_value(compute_significance(np.log(self.supported_shapes)))

    def _select_value(self, *scores: np.ndarray) -> float:
        """Return the informed value with the highest last score; earlier scores break ties."""
        best = np.lexsort([*scores, ~self.mostly_prior, ~self.unsupported])[-1]
        return round_and_clip(self.values[best], np.array(self.within))

    @property
    def mostly_prior(self) -> np.ndarray:
        """The mask of values that are prior-dominated at either redshift."""
        return self.near.mostly_prior | self.far.mostly_prior

    def find_most_probable_increase(self) -> float:
        """Return the data-constrained value at which a rate increase is most probable."""
        informed = np.minimum(self.near.divergence, self.far.divergence)
        return self._select_value(informed, self.probability)


def evolution(
    result: Posterior, redshifts: Sequence[float] | None = None, truth: TrueRate | None = None
) -> Evolution:
    """Compare two redshifts along the first axis that can evolve, by preference the mass.

    Parameters
    ----------
    result
        The posterior draws.
    redshifts
        Two ascending redshifts; by default those of `resolve_redshift_pair`.
    truth
        The true rate of a simulated catalog, if known.

    Returns
    -------
    Evolution
        The rate profiles and their ratio.
    """
    pair, names = resolve_redshift_pair(result, redshifts), get_density_axes(result)
    if not names:
        raise FasttriError("Redshift is the only axis, so the shape of the rate cannot evolve.")
    name = get_evolving_axis(result) or names[0]
    values = create_axis_grid(result, name, 120 if len(names) == 1 else 60)
    grid = Grid(result, {"redshift": pair, name: values})
    n_draws = grid.get_draw_budget(_MAX_DRAWS)
    rates = grid.rates(result, compute_thinning(result, n_draws))
    near, far = Profile.of(result, grid, rates, truth, n_draws // 2).rows()
    ratios = rates[:, :, 1] / rates[:, :, 0]
    probability, error = np.transpose([estimate(r > 1) for r in np.moveaxis(ratios, 2, 0)])
    supported = values[~(near.unsupported | far.unsupported)]
    within = tuple((supported if len(supported) > 1 else values)[[0, -1]].tolist())
    overall, shapes = compute_shape_change(rates, values)
    return Evolution(
        name, values, near, far, band(ratios), probability, error, band(overall), shapes,
        within, *compute_shape_change(rates, values, within),
    )  # fmt: skip


def compute_shape_change(
    rates: np.ndarray, values: np.ndarray, within: Interval = (-np.inf, np.inf)
) -> tuple[np.ndarray, np.ndarray]:
    """Separate the rate ratio of two redshifts into normalisation and shape.

    Parameters
    ----------
    rates
        Shape (chains, draws, 2, m), the lower redshift first.
    values
        The m grid points.
    within
        The integration bounds.

    Returns
    -------
    overall, shapes
        The ratio of the integrals, of shape (chains, draws), and the pointwise ratio divided by
        it, of shape (chains, draws, m).
    """
    inside = (values >= within[0]) & (values <= within[1])
    near, far = np.moveaxis(np.trapezoid(rates[..., inside], values[inside]), 2, 0)
    return far / near, rates[:, :, 1] / rates[:, :, 0] * (near / far)[..., None]


def compute_significance(draws: np.ndarray) -> np.ndarray:
    """How many standard deviations the mean of (chains, draws, ...) values lies from 0."""
    return np.abs(draws.mean(axis=(0, 1))) / np.maximum(draws.std(axis=(0, 1)), 1e-9)


def create_mass_constraint(result: Posterior, mass: float | None) -> dict[str, float]:
    """The part of a grid that fixes the mass; nothing if `mass` is None.

    Parameters
    ----------
    result
        The run's posterior.
    mass
        Mass in solar masses, or None.
    """
    if mass is None:
        return {}
    if not (name := get_mass_axis(result)):
        raise FasttriError(f"A mass was given, but the run has no mass axis; got mass={mass}.")
    return {name: mass}


def rate_ratio(
    result: Posterior,
    redshifts: Sequence[float] | None = None,
    mass: float | None = None,
    thin: int = 1,
) -> np.ndarray:
    """Compute the rate at the higher redshift divided by that at the lower.

    Parameters
    ----------
    result
        The posterior draws.
    redshifts
        Two ascending redshifts; by default those of `resolve_redshift_pair`.
    mass
        In solar masses; if None, the total rate is used.
    thin
        Use every `thin`-th draw.

    Returns
    -------
    ndarray of shape (chains, draws)
        The ratio of each draw.
    """
    grid = Grid(
        result,
        {
            "redshift": resolve_redshift_pair(result, redshifts),
            **create_mass_constraint(result, mass),
        },
    )
    rates = grid.rates(result, thin)
    return rates[..., 1] / rates[..., 0]


def compute_time_slope(
    result: Posterior,
    redshifts: Sequence[float] | None = None,
    mass: float | None = None,
    thin: int = 1,
) -> np.ndarray:
    """Compute the mean slope of ln R against ln t, the cosmic time, between two redshifts.

    The parameters are those of `rate_ratio`. A rate that was higher in the past has a negative
    slope.

    Returns
    -------
    ndarray of shape (chains, draws)
        The slope of each draw.
    """
    from astropy.cosmology import Planck15  # slow to import, and null simulations do not need it

    pair = resolve_redshift_pair(result, redshifts)
    near_time, far_time = Planck15.age(np.array(pair)).value
    return np.log(rate_ratio(result, pair, mass, thin)) / np.log(far_time / near_time)
