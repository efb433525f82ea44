"""A mock's true rate as a table, so that a report can plot it without the mock's code."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fasttri.errors import FasttriError
from fasttri.io.hdf5 import create_hdf5, open_versioned_hdf5
from fasttri.mock.truth import Truth
from fasttri.model.distributions.base import MODELS
from fasttri.model.variables import MASSES
from fasttri.results.posterior import Posterior
from fasttri.results.rates import Grid

FORMAT = "fasttri truth"
FORMAT_VERSION = 1
#: The name of the truth file in a run's output directory.
TRUTH_FILE = "truth.h5"
#: Grid points per axis, by the number of axes. A mass axis has at least `_MIN_MASS_GRID_SIZE`.
_GRID_SIZES = {0: 1, 1: 501, 2: 201, 3: 51, 4: 21, 5: 13}
_MIN_MASS_GRID_SIZE = 201
#: A count over a volume diverges at redshift 0, so its table starts here.
_MIN_REDSHIFT = 0.01


@dataclass(frozen=True)
class TrueRate:
    """A volumetric rate on a grid, and the true hyperparameters.

    Attributes
    ----------
    lines
        The grid points of each axis.
    rates
        One dimension per axis. In Gpc^-3 yr^-1 per unit of each axis other than redshift.
    hyper
        The true hyperparameters, by name.
    """

    axis_points: dict[str, np.ndarray]
    rates: np.ndarray
    hyper: dict[str, float]

    @classmethod
    def tabulate(cls, truth: Truth, analysis_time: float | None = None) -> Self:
        """Tabulate `truth`. `analysis_time` (years) is required for a count that has none.

        Parameters
        ----------
        truth
            The true population.
        analysis_time
            Observing time in years.
        """
        settings, analysis_time = truth.model.settings, truth.analysis_time or analysis_time
        if not (settings.is_volumetric or analysis_time):
            raise FasttriError(
                "truth is a count with analysis_time=None, so it cannot be converted to a rate. "
                "Pass a volumetric truth, or one whose analysis_time is set."
            )
        grid_size = _GRID_SIZES[len(settings.axes)]
        grid_points = {
            name: np.geomspace(low, high, max(grid_size, _MIN_MASS_GRID_SIZE))
            if name in MASSES and low > 0
            else np.linspace(low, high, grid_size)
            for name, (low, high) in settings.axes.items()
        }
        if "redshift" in grid_points and not settings.is_volumetric:
            low, high = settings.axes["redshift"]
            grid_points["redshift"] = np.geomspace(low or _MIN_REDSHIFT, high, grid_size)
        redshifts = grid_points.get("redshift", np.zeros(1))  # without that axis, tabulate at z = 0
        rate_factors = truth.model.compute_rate_per_surface(
            redshifts, truth.hyper, analysis_time or 1
        )
        rate_factors = rate_factors.reshape(
            [-1 if name == "redshift" else 1 for name in grid_points]
        )
        shape = [len(values) for values in grid_points.values()]
        columns = np.reshape(
            np.meshgrid(*grid_points.values(), indexing="ij"), (len(shape), math.prod(shape))
        )
        mask = truth.model.compute_sampled_limit_mask(
            dict(zip(grid_points, columns, strict=True)), truth.hyper
        )
        rates = (truth.surface(columns.T) * mask).reshape(shape)
        if truth.model.can_truncate_mass_model:
            rates *= truth.model.compute_retained_fraction(truth.hyper)
        return cls(grid_points, np.asarray(rates * rate_factors), dict(truth.hyper))

    def save(self, path: str | Path) -> None:
        """Write the table to the HDF5 file `path`."""
        with create_hdf5(Path(path), FORMAT, FORMAT_VERSION) as file:
            file["rates"], file["hyper"] = self.rates, json.dumps(self.hyper)
            file.create_group("axes", track_order=True).update(self.axis_points)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `save` wrote."""
        with open_versioned_hdf5(Path(path), FORMAT, FORMAT_VERSION) as file:
            grid_points = {name: values[()] for name, values in file["axes"].items()}
            return cls(grid_points, file["rates"][()], json.loads(file["hyper"][()]))

    def check_axes(self, result: Posterior) -> None:
        """Raise `FasttriError` unless the table has the same axes as `result`."""
        if set(self.axis_points) != set(result.axes):
            raise FasttriError(
                f"The truth is a rate in {', '.join(self.axis_points) or 'no axes'}, "
                "and cannot be drawn on a run "
                f"in {', '.join(result.axes) or 'no axes'}. Their axes must be the same."
            )

    def evaluate_on_grid(self, result: Posterior, grid: Grid) -> np.ndarray:
        """Return the true rate on `grid`, with the shape of one draw of `grid.rates(result)`.

        Parameters
        ----------
        result
            The run's posterior.
        grid
            Evaluation points.

        Returns
        -------
        np.ndarray
            Rates of shape `grid.shape`.
        """
        from scipy.interpolate import interpn  # slow to import, and real data have no truth

        self.check_axes(result)
        totals = np.asarray(self.rates)
        if self.axis_points:
            points = grid.points[:, [list(result.axes).index(name) for name in self.axis_points]]
            axis_points = tuple(self.axis_points.values())
            totals = grid.integrate(
                interpn(axis_points, self.rates, points, bounds_error=False, fill_value=0.0)
            )
        sizes = [values.size if name in self.axis_points else 1 for name, values in grid.at.items()]
        totals = totals.reshape(sizes)
        if "redshift" not in self.axis_points:
            sizes = [-1 if name == "redshift" else 1 for name in grid.at]
            totals = totals * self._compute_growth(grid.at["redshift"].ravel()).reshape(sizes)
        return totals.reshape(grid.shape)

    def _compute_growth(self, redshifts: np.ndarray) -> np.ndarray:
        """Return R(z) / R(0) under the built-in redshift model whose parameters `hyper` holds."""
        for model_class in MODELS["redshift"].values():
            if model_class.parameters.keys() <= self.hyper.keys():
                model: Any = model_class("mass_1", {"redshift": (0.0, 1.0)})  # the bounds cancel
                rates = model.compute_rate_per_count(np.append(0.0, redshifts), self.hyper)
                return rates[1:] / rates[0]
        raise FasttriError("The truth has neither a redshift axis nor a built-in redshift model.")
