"""A chain's state as the branches of eryn: arrays of (leaves, dimensions), by name."""

from collections.abc import Mapping

import numpy as np

from fasttri.model.base import Model
from fasttri.sampling.state import State
from fasttri.surface.surface import INTERCEPT_KEY, add_log_offset

Leaves = Mapping[str, np.ndarray]


class Branches:
    """Converts states. Each term has a branch of nodes and one of corners; "hyper" is optional."""

    def __init__(self, model: Model) -> None:
        self._model, surface = model, model.surface
        self._suffixes = [f"_{term.name}" * surface.additive for term in surface.terms]
        surface_names = [
            INTERCEPT_KEY,
            *(f"scale_{term.name}" for term in surface.terms),
        ] * surface.is_smooth
        self.hyper_names = [*model.free, *surface_names]
        #: The maximum number of leaves of each branch, and their dimension.
        self.shapes = {}
        for term, suffix in zip(surface.terms, self._suffixes, strict=True):
            self.shapes[f"nodes{suffix}"] = max(term.node_count_bounds[1], 1), term.box.n_axes + 1
            self.shapes[f"corners{suffix}"] = 1, term.box.n_corners
        if self.hyper_names:
            self.shapes["hyper"] = 1, len(self.hyper_names)

    def create_leaves(self, state: State, intercept: float) -> Leaves:
        """Convert `state`. As in a `Result`, the weights of a single mesh include `intercept`.

        Parameters
        ----------
        state
            The current state of the chain.
        intercept
            The additive constant of the log rate.

        Returns
        -------
        Leaves
            The (n_leaves, dimension) arrays, by branch name.
        """
        surface, leaves = self._model.surface, {}
        vertices = state.vertices if surface.additive else add_log_offset(state.vertices, intercept)
        for term, term_vertices, suffix in zip(
            surface.terms, vertices, self._suffixes, strict=False
        ):
            leaves[f"nodes{suffix}"] = term.box.extract_nodes(term_vertices)
            leaves[f"corners{suffix}"] = term_vertices[None, : term.box.n_corners, -1]
        hyper = np.concatenate([state.hyper, [intercept], state.scales])[
            None, : len(self.hyper_names)
        ]
        return leaves | ({"hyper": hyper} if self.hyper_names else {})

    def create_state(self, leaves: Leaves) -> State:
        """Invert `create_leaves`, dropping the intercept."""
        surface, n_free = self._model.surface, len(self._model.free)
        values = np.zeros(n_free + 1 + len(surface.terms))
        values[: len(self.hyper_names)] = np.ravel(leaves.get("hyper", ()))
        vertices = surface.join_terms([
            term.box.build_vertices(leaves[f"nodes{suffix}"], leaves[f"corners{suffix}"])
            for term, suffix in zip(surface.terms, self._suffixes, strict=True)
        ])  # fmt: skip
        vertices = vertices if surface.additive else add_log_offset(vertices, -values[n_free])
        return State(vertices, values[:n_free], values[n_free + 1 :])

    def create_likelihood_arguments(self, leaves: Leaves) -> tuple:
        """Return the (nodes, corner_weights, hyper) that a `Likelihood` takes."""
        surface = self._model.surface
        hyper = dict(zip(self.hyper_names, np.ravel(leaves.get("hyper", ())), strict=True))
        model_hyper = {name: hyper[name] for name in (*self._model.free, *surface.hyper_names)}
        nodes, corners = (
            [leaves[kind + suffix] for suffix in self._suffixes] for kind in ("nodes", "corners")
        )
        return surface.label_by_term(nodes), surface.label_by_term(corners), model_hyper
