"""The parameter count of a surface."""

import numpy as np

from fasttri.results.posterior import Posterior


def n_parameters(result: Posterior) -> np.ndarray:
    """Count the parameters of the surface in each draw.

    Each term has those of Eq. A2: the node count, the corner weights, and each node's position and
    weight. A smooth surface also has an intercept, and a scale for each term.

    Returns
    -------
    ndarray of shape (n_chains, n_draws)
        The total over all terms.
    """
    terms = result.terms.values()
    term_counts = [1 + term.box.n_corners + (term.box.n_axes + 1) * term.n_nodes for term in terms]
    other_count = (1 + len(terms)) * result.model.surface.is_smooth
    return sum(term_counts, np.full(result.level.shape, other_count))
