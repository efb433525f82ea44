"""Export a result to the popsummary, bilby and ArviZ formats."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from popsummary import PopulationResult

from fasttri.errors import FasttriError
from fasttri.io.hdf5 import create_hdf5_stream, write_format_attributes
from fasttri.io.overwrite import BILBY_KIND, check_output
from fasttri.model.factors import Factor
from fasttri.model.variables import DERIVED_SPINS, MASSES, SPINS
from fasttri.results import axes
from fasttri.results.bilby_export import get_export_names, write_bilby_result
from fasttri.results.detections import detections
from fasttri.results.distributions import create_default_grid
from fasttri.results.estimates import compute_thinning
from fasttri.results.laws import laws
from fasttri.results.mass_statistics import compute_growth_exponent
from fasttri.results.popsummary_grids import FORMAT, FORMAT_VERSION
from fasttri.results.rates import rate_on_grid
from fasttri.results.result import Result
from fasttri.surface.surface import INTERCEPT_KEY

_logger = logging.getLogger("fasttri")
_MAX_DRAWS = 1000
#: Stride of the exported draws to which events are reweighted; each costs a pass over the data.
_REWEIGHTING_STRIDE = 4
#: Grid points along a mass and along any other variable, by the grid's number of dimensions.
_GRID_SIZES = {1: (400, 60), 2: (200, 25), 3: (120, 8), 4: (100, 5), 5: (50, 4)}
#: Readers expect these marginals, whatever the axes are.
_MARGINALS = ("mass_1", "mass_ratio", *DERIVED_SPINS)
_STATISTICS = ("log_likelihood", "variance", "selection_variance", "n_detected")

#: A grid's key, its points by variable, its (chains, draws, ...) values and its attributes.
_Grid = tuple[str, dict[str, np.ndarray], np.ndarray, dict[str, Any]]


def export(out: Result | str | Path, file: str | Path, factors: Sequence[Factor] = ()) -> Path:
    """Write a result as a popsummary file, or its hyperparameters as a bilby result.

    Parameters
    ----------
    out
        A result, or the output directory of a run.
    file
        The path to write; a name that ends in .json selects bilby's format. An existing file is
        replaced only if it is an earlier export.
    factors
        The user-defined factors of the run.

    Returns
    -------
    Path
        The path of `file`.
    """
    path, result = Path(file), Result.of(out, factors)
    is_bilby = path.suffix.lower() == ".json"
    check_output(path, BILBY_KIND if is_bilby else FORMAT)
    if result.n_draws and not result.converged:
        _logger.warning("The run has not converged. The export's `converged` attribute says so.")
    (write_bilby_result if is_bilby else _write_popsummary)(result, path)
    return path


def _write_popsummary(result: Result, path: Path) -> None:
    thin = compute_thinning(result, _MAX_DRAWS)
    surface_draws = {name: getattr(result, name) for name in ("n_nodes", *_STATISTICS)}
    surface_draws = {
        name: draws[:, ::thin] for name, draws in (surface_draws | _get_term_draws(result)).items()
    }
    hyper = {key: result.hyper[name][:, ::thin] for name, key in get_export_names(result).items()}
    columns = _merge_draws(hyper, surface_draws)
    growth = _fit_power_law(result, thin)
    for name, draws in growth.items():  # readers reserve these names for the merger rate
        if name in columns and name not in result.model.parameters:
            columns[f"own_{name}"] = columns[name]
        columns[name] = draws
    model_name = (
        f"Delaunay triangulation in {', '.join(result.axes)}" if result.axes else "Parametric"
    )
    with create_hdf5_stream(path) as stream:
        # Tracking their order lets attributes grow past 64 kB, as a long list of events needs.
        with h5py.File(stream, "w", track_order=True) as empty_file:
            write_format_attributes(empty_file, FORMAT, FORMAT_VERSION)
            empty_file.create_group("posterior")
            empty_file.create_group("prior")
        output_file = PopulationResult(stream.name, verbose=False)
        # The constructor accepts only a path, but each method passes `fname` to h5py.File.
        output_file.fname = stream
        for key, value in {
            "hyperparameters": list(columns),
            "events": result.event_names,
            "model_names": [model_name],
            "fasttri_version": result.version,
            "converged": result.converged,
            "surface": result.model.settings.surface,
            **_get_bayes_factor_attributes(result),
        }.items():
            output_file.set_metadata(key, value)
        samples = np.column_stack([draws.ravel() for draws in columns.values()])
        output_file.set_hyperparameter_samples(samples)
        for key, grid_points, values, attributes in _iterate_grids(result, thin, growth):
            positions = [
                coordinates.ravel()
                for coordinates in np.meshgrid(*grid_points.values(), indexing="ij")
            ]
            output_file.set_rates_on_grids(
                key,
                list(grid_points),
                np.array(positions),
                values.reshape(len(samples), -1),
                attribute_keys=list(attributes),
                attributes=list(attributes.values()),
            )
        _add_events(output_file, result, thin)


def to_arviz(result: Result) -> Any:
    """Convert the draws to an ArviZ `DataTree`, with each event's ln L in `log_likelihood`."""
    try:
        from arviz_base import from_dict
    except ImportError:
        raise FasttriError("to_arviz requires arviz-base: pip install 'fasttri[arviz]'.") from None
    surface, dims = {"n_nodes": result.n_nodes} | _get_term_draws(result), {"events": ["event"]}
    for name, term in result.terms.items():
        suffix = f"_{name}" * result.model.surface.additive
        surface[f"corner_weights{suffix}"] = term.corner_weights
        dims[f"corner_weights{suffix}"] = [f"corner{suffix}"]
    statistics = {name: getattr(result, name) for name in _STATISTICS}
    statistics["total_log_likelihood"] = statistics.pop("log_likelihood")
    return from_dict(
        {
            "posterior": _merge_draws(
                {name: result.hyper[name] for name in result.model.free}, surface
            ),
            "sample_stats": statistics,
            "log_likelihood": {"events": result.event_log_likelihoods},
        },
        coords={"event": result.event_names},
        dims=dims,
        attrs={"posterior": _get_bayes_factor_attributes(result)},
    )


def _merge_draws(
    hyper: dict[str, np.ndarray], surface_draws: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Merge both sets of draws; on a name collision, prefix the surface's with "fasttri_"."""
    return hyper | {
        f"fasttri_{name}" if name in hyper else name: surface_draws[name] for name in surface_draws
    }


def _fit_power_law(result: Result, thin: int) -> dict[str, np.ndarray]:
    """Fit `rate` (1 + z)^`lamb` to each draw's total rate at the two default redshifts."""
    if not axes.has_volumetric_rate(result):
        return {}
    redshifts, resolution = (
        axes.resolve_redshift_pair(result),
        8 / 2 ** len(axes.get_density_axes(result)),
    )
    totals = rate_on_grid(result, {"redshift": redshifts}, thin, resolution=resolution)
    exponent = compute_growth_exponent(totals[..., 0], totals[..., 1], redshifts)
    return {"rate": totals[..., 0] / (1 + redshifts[0]) ** exponent, "lamb": exponent}


def _get_term_draws(result: Result) -> dict[str, np.ndarray]:
    """Return the per-draw quantities that only a smooth surface has."""
    surface, terms = result.model.surface, result.terms.items()
    draws = {f"scale_{name}": term.scale for name, term in terms if surface.is_smooth}
    if surface.additive:
        draws |= {INTERCEPT_KEY: result.level} | {
            f"n_nodes_{name}": term.n_nodes for name, term in terms
        }
    return draws


def _get_bayes_factor_attributes(result: Result) -> dict[str, list]:
    """Return attributes with one entry per interaction; empty without interactions."""
    if not (factors := result.bayes_factors):
        return {}
    return {
        "interactions": list(factors),
        "bayes_factors": [factor.bayes_factor for factor in factors.values()],
        "bayes_factor_errors": [factor.error for factor in factors.values()],
        "bayes_factor_is_lower_bound": [int(factor.is_lower_bound) for factor in factors.values()],
    }


def _iterate_grids(result: Result, thin: int, growth: dict[str, np.ndarray]) -> Iterator[_Grid]:
    axis_names = axes.get_ordered_axes(result)
    derived_names = axes.get_inferred_variables(result, (*_MARGINALS, "redshift") if growth else ())
    marginal_names = dict.fromkeys([*axis_names, *derived_names])
    for variables in [
        *([name] for name in marginal_names),
        *([axis_names] if len(axis_names) > 1 else []),
    ]:
        mass_size, other_size = _GRID_SIZES[len(variables)]
        if {"mass_1", "mass_2"} <= {*variables}:  # they share the points of a mass and another axis
            mass_size = round((mass_size * other_size) ** 0.5)
        sizes = (mass_size if name in MASSES else other_size for name in variables)
        grid_points = {
            name: create_default_grid(result, name, n)
            for name, n in zip(variables, sizes, strict=True)
        }
        attributes: dict[str, Any] = {"quantity": "rate" if growth else "count"}
        attributes["units"] = axes.format_rate_unit(result, grid_points)
        reference_redshift = (
            axes.resolve_redshift_pair(result)[0]
            if growth and "redshift" not in variables
            else None
        )
        if set(variables) <= {*axis_names, "redshift"}:
            values = rate_on_grid(
                result,
                grid_points
                if reference_redshift is None
                else grid_points | {"redshift": reference_redshift},
                thin,
            )
        else:
            try:
                values = result.distribution(
                    variables[0], grid_points[variables[0]], reference_redshift, thin=thin
                ).draws
            except FasttriError as error:
                _logger.warning("The export has no rate along %s. %s", variables[0], error)
                continue
        if reference_redshift is not None:
            # Readers multiply by (1 + z)^lamb, which gives the exact rate at `reference_redshift`.
            values = (values.T / (1 + reference_redshift) ** growth["lamb"].T).T
            attributes |= {"redshift": 0.0, "exact_at_redshift": reference_redshift}
        yield "_and_".join(variables), grid_points, values, attributes
    marginals = laws(result, thin=thin)
    for model in result.model.builtin:
        if model.columns[0] in SPINS and (marginal := marginals.get(model.columns[0])):
            for key in model.columns:
                yield key, {key: marginal.values}, marginal.densities, {"quantity": "density"}


def _add_events(output_file: PopulationResult, result: Result, thin: int) -> None:
    try:
        predictive_check = detections(result, thin * _REWEIGHTING_STRIDE)
    except FasttriError as error:
        _logger.warning("The export has no reweighted event samples. %s", error)
        return
    shape = result.n_nodes[:, ::thin].shape
    rows = np.arange(shape[0] * shape[1]).reshape(shape)[:, ::_REWEIGHTING_STRIDE].ravel()
    samples = np.stack(list(predictive_check.observed.values()), axis=-1)
    event_samples = samples.reshape(len(rows), *samples.shape[2:]).swapaxes(0, 1)
    output_file.set_metadata(
        "event_sample_IDs", [event.label for event in predictive_check.catalog.events]
    )
    output_file.set_metadata("event_parameters", list(predictive_check.observed))
    output_file.set_reweighted_event_samples(
        event_samples[:, None], hyperparameter_sample_idx_map=rows
    )
