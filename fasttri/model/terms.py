"""Build the surface of a model's settings."""

import numpy as np

from fasttri.model.settings import MeshSettings, ModelSettings
from fasttri.model.term_priors import compute_margins, create_mesh_box
from fasttri.surface.box import Box
from fasttri.surface.constant import ConstantSurface
from fasttri.surface.surface import Surface
from fasttri.surface.term import Term
from fasttri.surface.weights import GaussianWeights, UniformWeights

#: For generic data, in unit coordinates: length, slope, median scale and scale width.
_GENERIC_AXIS_PRIOR = (0.5, 4.0, 2.0, 0.8)


def build_surface(settings: MeshSettings) -> Surface:
    """Build the additive surface, the single mesh or the constant that `settings` specifies."""
    if not settings.axes:
        return ConstantSurface()
    if isinstance(settings, ModelSettings) and settings.surface == "additive":
        return _build_additive_surface(settings)
    box = Box(settings.axes, dict.fromkeys(settings.log_axes, 0.0), settings.unit_box)
    weight_prior: UniformWeights | GaussianWeights = UniformWeights(*settings.weights)
    if settings.surface != "paper":
        length, slope, *scale = _GENERIC_AXIS_PRIOR
        n_axes = box.n_axes
        weight_prior = GaussianWeights(
            (length,) * n_axes, (slope,) * n_axes, (0.0,) * n_axes, *scale
        )
    return Surface(box, [Term("mesh", box, settings.nodes, weight_prior)], additive=False)


def _build_additive_surface(settings: ModelSettings) -> Surface:
    priors = settings.resolve_defaults().terms or {}
    box, terms = create_mesh_box(settings.axes, priors), []
    for name, prior in priors.items():
        assert prior.scale and prior.nodes
        names, lengths = name.split(":"), np.array(prior.lengths)
        term_box = box.select_axes(names)
        extents = term_box.lengths
        unit_lengths = lengths / extents
        if len(names) > 1:
            term_box = box.select_axes(names, lengths, compute_margins(term_box, prior))
            unit_lengths = 1 / (extents / lengths)  # rounded as in stored runs
        slopes, curvatures = (prior.slope or 0.0) * extents, (prior.curvature or 0.0) * extents**2
        weight_prior = GaussianWeights(
            tuple(unit_lengths), tuple(slopes), tuple(curvatures), *prior.scale
        )
        terms.append(Term(name, term_box, prior.nodes, weight_prior))
    return Surface(box, terms, additive=True)
