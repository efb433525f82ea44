"""The `[model.terms]` tables of a config, and the default prior of each additive term."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, StrictInt, field_validator, model_serializer

from fasttri.errors import suggest_name
from fasttri.limits import LIMITS, check_limit
from fasttri.model.variables import AXES, Bounds
from fasttri.schema import Section
from fasttri.surface.box import Box

#: The standard deviation of ln(scale) of a one-axis term.
_SCALE_WIDTH = 0.6
#: An interaction's mesh extends this many correlation lengths past the box. A mesh has only corner
#: vertices on its boundary, which without a margin biased the rate at z = 0 low by a third.
_MARGIN = 0.3
#: The minimum and maximum node count of an interaction per squared correlation length.
_NODE_DENSITIES = (1.2, 2.2)
#: The keys that apply only to terms with this number of axes.
_KEYS_BY_AXIS_COUNT = {1: ("slope", "curvature", "stretch"), 2: ("margin",)}
#: Outside these limits the weights' covariance is singular in double precision.
_SCALE_LIMITS, _MAX_SCALE_WIDTH, _LENGTH_LIMITS = (0.01, 100.0), 2.0, (1e-3, 1e3)

_NonNegative = Annotated[float, Field(ge=0, le=1000, strict=True)]


def _check_numbers(values: Any, counts: Sequence[int], expected: str) -> None:
    is_list = isinstance(values, list | tuple) and len(values) in counts
    if not is_list or any(isinstance(v, bool) or not isinstance(v, int | float) for v in values):
        raise ValueError(f"give {expected}; got {values!r}")


class TermPrior(Section):
    """The prior of one term, in mesh coordinates. A key that is None takes its default."""

    #: The median of the scale, and the standard deviation of its logarithm.
    scale: tuple[float, float] | None = None
    lengths: tuple[float, ...] | None = None
    nodes: tuple[StrictInt, StrictInt] | None = None
    slope: _NonNegative | None = None
    curvature: _NonNegative | None = None
    #: The mesh coordinate of this axis is asinh(x / stretch) in every term, or x if this is 0.
    stretch: _NonNegative | None = None
    margin: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None

    @field_validator("scale", mode="before")
    @classmethod
    def _check_scale(cls, scale: Any) -> Any:
        _check_numbers(scale, [2], "[the median of the scale, the width of its logarithm]")
        low, high = _SCALE_LIMITS
        if not (low <= scale[0] <= high and 0 < scale[1] <= _MAX_SCALE_WIDTH):
            raise ValueError(
                f"the median must lie between {low:g} and {high:g}, and the width must be above 0 "
                f"and at most {_MAX_SCALE_WIDTH:g}; got {list(scale)}"
            )
        return scale

    @field_validator("lengths", mode="before")
    @classmethod
    def _check_lengths(cls, lengths: Any) -> Any:
        lengths = [lengths] if isinstance(lengths, int | float) else lengths
        _check_numbers(lengths, [1, 2], "one correlation length for each axis of the term")
        low, high = _LENGTH_LIMITS
        if not all(low <= length <= high for length in lengths):
            raise ValueError(f"each must lie between {low:g} and {high:g}; got {list(lengths)}")
        return lengths

    @field_validator("nodes", mode="before")
    @classmethod
    def _check_nodes(cls, nodes: Any) -> Any:
        _check_numbers(nodes, [2], "[the minimum, the maximum] number of free nodes")
        if not 0 <= nodes[0] <= nodes[1]:
            raise ValueError(f"{list(nodes)} is reversed or negative; give 0 <= min <= max")
        check_limit("nodes", nodes[1])
        return nodes

    @model_serializer(mode="wrap")
    def _serialize_given_keys(self, handler: Any) -> dict[str, Any]:
        return {key: value for key, value in handler(self).items() if value is not None}

    def fill_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each key that is None has its value from `defaults`."""
        return self.model_copy(update=defaults | self.model_dump())


def check_term_priors(terms: Mapping[str, TermPrior], axes: Sequence[str]) -> None:
    """Raise ValueError if a name in `terms` is no term of `axes`, or a key does not apply to it."""
    for name, prior in terms.items():
        names, prefix = name.split(":"), f'terms."{name}"'
        for axis in names:
            if axis not in axes:
                raise ValueError(f"{prefix}: '{axis}' is not an axis. {suggest_name(axis, axes)}")
        if len(names) > 2 or len(set(names)) < len(names):
            raise ValueError(f"{prefix}: name one axis, or two different axes joined by a colon")
        if len(names) == 2 and (reverse := ":".join(names[::-1])) in terms:
            raise ValueError(f'{prefix} and terms."{reverse}" are the same term; give one')
        if prior.lengths and len(prior.lengths) != len(names):
            raise ValueError(
                f"{prefix}.lengths: give one for each of {', '.join(names)}; "
                f"got {list(prior.lengths)}"
            )
        for key in _KEYS_BY_AXIS_COUNT[3 - len(names)]:
            if getattr(prior, key) is not None:
                kind = "an interaction" if len(names) == 1 else "the term of one axis"
                raise ValueError(f"{prefix}.{key} applies only to {kind}; remove it")
        if prior.stretch and AXES[name].log_offset is not None:
            raise ValueError(
                f"{prefix}.stretch must be 0, as the axis is logarithmic; got {prior.stretch:g}"
            )


def create_mesh_box(axes: Mapping[str, Bounds], terms: Mapping[str, TermPrior]) -> Box:
    """Return the box of an additive surface, given the resolved priors of its one-axis terms."""
    offsets = {name: axis.log_offset for name, axis in AXES.items() if axis.log_offset is not None}
    return Box(axes, offsets, stretches={name: terms[name].stretch or 0.0 for name in axes})


def compute_margins(pair_box: Box, prior: TermPrior) -> np.ndarray:
    """Return how far an interaction's mesh extends past each axis, in unit coordinates."""
    return (prior.margin or 0.0) / np.maximum(pair_box.lengths / np.array(prior.lengths), 1)


def _round_node_count(nodes: float) -> int:
    return min(round(nodes), LIMITS["nodes"])


def _find_term_prior(terms: Mapping[str, TermPrior], names: Sequence[str]) -> TermPrior:
    """Return the prior of the term of the axes `names`, with its lengths in that order."""
    if reverse := terms.get(":".join(names[::-1])):
        return reverse.model_copy(update={"lengths": reverse.lengths and reverse.lengths[::-1]})
    return terms.get(":".join(names), TermPrior())


def resolve_term_priors(
    axes: Mapping[str, Bounds],
    pairs: Sequence[Sequence[str]],
    terms: Mapping[str, TermPrior],
    stored: Mapping[str, TermPrior] | None = None,
) -> dict[str, TermPrior]:
    """Return the complete prior of every term of a surface.

    Parameters
    ----------
    axes, pairs
        The bounds of each axis, and the interactions.
    terms
        The keys that override the defaults, by term name.
    stored
        The priors of a stored run, which replace the defaults.

    Returns
    -------
    dict
        The one-axis terms, then the interactions. Default node counts follow the lengths.
    """
    resolved, stored = {}, stored or {}

    def get_given_prior(*names: str) -> TermPrior:
        inherited = _find_term_prior(stored, names)
        return _find_term_prior(terms, names).fill_defaults(**inherited.model_dump())

    for name in axes:
        axis = AXES[name]
        resolved[name] = get_given_prior(name).fill_defaults(
            scale=(axis.median_scale, _SCALE_WIDTH), lengths=(axis.length,), slope=axis.slope,
            curvature=axis.curvature, stretch=axis.stretch,
        )  # fmt: skip
    box = create_mesh_box(axes, resolved)
    for name, extent in zip(axes, box.lengths, strict=True):
        (length,) = np.array(resolved[name].lengths)
        max_nodes = _round_node_count(AXES[name].max_nodes_per_length * extent / length)
        resolved[name] = resolved[name].fill_defaults(nodes=(0, max(max_nodes, 2)))
    for pair in pairs:
        # The axis that needs the more flexible interaction sets its scale.
        records = [AXES[name] for name in pair]
        prior = get_given_prior(*pair).fill_defaults(
            scale=max(axis.interaction_scale for axis in records),
            lengths=tuple(axis.interaction_length for axis in records),
            margin=_MARGIN,
        )
        pair_box = box.select_axes(pair)
        extents = pair_box.lengths / np.array(prior.lengths)
        area = np.prod(extents * (1 + 2 * compute_margins(pair_box, prior)))
        min_nodes, max_nodes = (_round_node_count(density * area) for density in _NODE_DENSITIES)
        max_nodes = _round_node_count(max(max_nodes, min_nodes + 2))
        resolved[":".join(pair)] = prior.fill_defaults(nodes=(min_nodes, max_nodes))
    return resolved
