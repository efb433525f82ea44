"""Rate curves from a popsummary file, for plotting with those of a run."""

import logging
import re
from pathlib import Path

import numpy as np

from fasttri.errors import FasttriError
from fasttri.results.distributions import Curve
from fasttri.results.popsummary_grids import (
    REDSHIFT_TOLERANCE,
    GridReader,
    RateGrid,
    UnsupportedGridError,
    is_popsummary,
)

_logger = logging.getLogger("fasttri")
#: What the key or parameter of a grid may call each variable. The first match decides, since a
#: key such as rate_vs_mass_1_at_redshift_0.2 names several.
_VARIABLE_PATTERNS = {
    "spin": r"chi(?!rp)|spin|tilt|(?<![a-z])a(?![a-z])",
    "mass_ratio": r"ratio|(?<![a-z])d?q(?![a-z])",
    "other_mass": r"mass_?2|m_?2|secondary|chirp|total_mass",
    "mass_1": r"mass|m_?1",
    "redshift": r"redshift|(?<![a-z])d?z(?![a-z])",
}
#: An unreadable grid along one of these is an error. Along others it is a warning, because most
#: files hold spin densities, which must not block a report.
_MAIN_VARIABLES = ("mass_1", "mass_ratio", "redshift")


def _may_describe_variable(name: str, key: str, parameter: str) -> bool:
    """Return whether an unreadable grid could be along the main variable `name`."""
    matches = (
        variable
        for variable, pattern in _VARIABLE_PATTERNS.items()
        if re.search(pattern, f"{key} {parameter}".lower())
    )
    return next(matches, name) == name


def _interpolate_rates(redshifts: np.ndarray, rates: np.ndarray, redshift: float) -> np.ndarray:
    """Evaluate (..., redshifts) `rates` at `redshift`, as a piecewise power law of 1 + z."""
    index = np.clip(np.searchsorted(redshifts, redshift), 1, len(redshifts) - 1)
    low, high = np.log1p(redshifts[index - 1 : index + 1])
    weight = (np.log1p(redshift) - low) / (high - low)
    log_rates = np.log(np.maximum(rates[..., index - 1 : index + 1], np.finfo(float).tiny))
    return np.exp(log_rates @ [1 - weight, weight])


def _covers_redshift(redshifts: np.ndarray, redshift: float) -> bool:
    return bool(redshifts[0] - REDSHIFT_TOLERANCE <= redshift <= redshifts[-1])


class Overlay:
    """The one-dimensional rates of a popsummary file."""

    def __init__(self, path: str | Path) -> None:
        self._path = path = Path(path)
        self.label = path.stem
        self._grids: list[RateGrid] = []
        self._errors: dict[str, str] = {}
        self._warned_names: set[str] = set()
        try:
            if not is_popsummary(path):
                raise FasttriError("it is missing, or is no popsummary file with rate grids.")
            self._reader = GridReader(path)
            for key, parameters in self._reader.parameters.items():
                if len(parameters) == 1:
                    self._add_grid(key)
        except (OSError, KeyError, ValueError, IndexError) as error:
            raise FasttriError(f"Cannot read {path}: {error}") from None
        if not self._grids:
            raise FasttriError(
                " ".join([self._describe_absence("one variable"), *self._errors.values()])
            )

    def _add_grid(self, key: str) -> None:
        try:
            self._grids.append(self._reader.read_grid(key))
        except UnsupportedGridError as error:
            self._errors[key] = f"The grid '{key}' {error}."

    def _describe_absence(self, name: str) -> str:
        keys = ", ".join(self._reader.parameters) or "none"
        return f"{self._path} has no readable rate along {name} (its grids: {keys})."

    def get_rate_curve(self, name: str, redshift: float | None) -> Curve | None:
        """Return the rate along a variable.

        Parameters
        ----------
        name
            A variable of a binary. Along "redshift" the curve is the total rate.
        redshift
            The redshift at which to evaluate the rate. None selects that of the file's grid.

        Returns
        -------
        Curve or None
            None, with a logged warning, if the file has no rate along `name`.

        Raises
        ------
        FasttriError
            If the grid follows no known convention, or cannot be evaluated at `redshift`.
        """
        if not (grids := [grid for grid in self._grids if grid.name == name]):
            self._report_absence(name)
            return None
        grid = min(grids, key=lambda grid: abs((grid.redshift or 0) - (redshift or 0)))
        if redshift is None or grid.redshift is None or grid.redshift == redshift:
            return Curve(name, grid.values, grid.rates[None], grid.redshift)
        if not self._reader.has_evolving_shape:
            rates = grid.rates * self._compute_growth(grid, grid.redshift, redshift)
            return Curve(name, grid.values, rates[None], redshift)
        joint_grid = self._reader.read_joint_grid(name)
        if joint_grid is None or not _covers_redshift(joint_grid[1], redshift):
            raise FasttriError(
                f"{self._path} gives '{grid.key}' at z = {grid.redshift:g}, and its shape changes "
                f"with redshift, so it is unknown at z = {redshift:g}. Use z = {grid.redshift:g}."
            )
        values, redshifts, rates = joint_grid
        return Curve(name, values, _interpolate_rates(redshifts, rates, redshift)[None], redshift)

    def _report_absence(self, name: str) -> None:
        """Raise if an unreadable grid may hold the rate along `name`; otherwise warn once."""
        # An export of format 1 holds the conditional densities of its factors by design.
        if name in _MAIN_VARIABLES and not self._reader.is_export:
            errors = [
                error
                for key, error in self._errors.items()
                if _may_describe_variable(name, key, self._reader.parameters[key][0])
            ]
            if errors:
                raise FasttriError(" ".join([self._describe_absence(name), *errors]))
        if name not in self._warned_names:
            self._warned_names.add(name)
            _logger.warning("%s It is omitted from that panel.", self._describe_absence(name))

    def _compute_growth(self, grid: RateGrid, source: float, target: float) -> np.ndarray:
        """Return R(`target`) / R(`source`) for each draw of `grid`, as (draws, 1)."""
        for total_grid in self._grids:
            rows = {index: row for row, index in enumerate(total_grid.sample_indices)}
            if (
                total_grid.name == "redshift"
                and all(
                    _covers_redshift(total_grid.values, redshift) for redshift in (source, target)
                )
                and rows.keys() >= set(grid.sample_indices)
            ):
                rates = total_grid.rates[[rows[index] for index in grid.sample_indices]]
                source_rates, target_rates = (
                    _interpolate_rates(total_grid.values, rates, z) for z in (source, target)
                )
                return (target_rates / source_rates)[:, None]
        # An export's `lamb` joins two redshifts only, and is not its model of the evolution.
        exponents = self._reader.read_exponents(grid.sample_indices)
        if exponents is None or self._reader.is_export:
            raise FasttriError(
                f"{self._path} gives '{grid.key}' at z = {source:g}. To evaluate it at z = "
                f"{target:g}, each draw needs a total rate on a redshift grid that covers both, "
                "or the exponent 'lamb' of a power law."
            )
        return ((1 + target) / (1 + source)) ** exponents
