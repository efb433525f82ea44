"""The evidence by bridge sampling (Meng and Wong 1996), from the draws of a run.

With the intercept integrated out, Z is the prior mean of exp(`Evaluation.log_marginal`), which is
zero outside the variance cut. The proposal takes hyperparameters and scales from fitted mixtures,
the nodes from their prior, and the weights from their Gaussian approximation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.blas import dtrmv, dtrsv
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from fasttri.likelihood.likelihood import Likelihood
from fasttri.likelihood.summation import WeightCache
from fasttri.sampling.bayes_factors import estimate_log_ratio
from fasttri.sampling.state import State
from fasttri.sampling.surrogates.expansion import Expansion, expand_likelihood
from fasttri.sampling.surrogates.group import factorize_gaussian
from fasttri.sampling.surrogates.mesh import MeshSurrogate
from fasttri.sampling.surrogates.reference import Reference
from fasttri.sampling.transitions.hyper_blocks import Block
from fasttri.sampling.transitions.mixture import StudentMixture
from fasttri.surface.surface import Surface, Vertices

_REFERENCE_COUNT = 48
#: The coarse and the fine cells per event, on which ln L is expanded.
_CELLS_PER_EVENT = (20, 160)
_COMPONENT_COUNTS = (1, 2, 4)
_MAX_FIT_POINT_COUNT = 2000
#: Exact evaluations per posterior draw, which keeps the cost below that of the run, and the bounds
#: of their number.
_PROPOSALS_PER_DRAW, _PROPOSAL_COUNT_BOUNDS = 0.4, (400, 4000)
#: Proposed meshes are thinned by their approximate evidence, to about this fraction or more.
_MIN_RETAINED_FRACTION = 0.2
_PILOT_COUNT = 200


class _FittedProposal:
    """A mixture that is fitted to (n, d) `points`, whose prior is a standard normal.

    `held_out` selects only its number of components.
    """

    def __init__(self, points: np.ndarray, held_out: np.ndarray, rng: np.random.Generator) -> None:
        points, self._mixture = points[:: -(-len(points) // _MAX_FIT_POINT_COUNT)], None
        if points.shape[1]:
            weights = np.ones(len(points))
            mixtures = [
                StudentMixture.fit_points(points, weights, rng, n) for n in _COMPONENT_COUNTS
            ]
            self._mixture = max(mixtures, key=lambda m: m.compute_log_density(held_out).sum())

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, d) independent points."""
        return self._mixture.draw_points(count, rng) if self._mixture else np.empty((count, 0))

    def compute_log_ratios(self, points: np.ndarray) -> np.ndarray:
        """Return ln(prior / proposal) at (n, d) `points`."""
        if not self._mixture:
            return np.zeros(len(points))
        log_densities = self._mixture.compute_log_density(points) + self._mixture.log_normalizer
        return norm.logpdf(points).sum(axis=1) - log_densities


class _WeightProposal:
    """The Gaussian approximation of all weights, given the positions in `meshes` and `scales`.

    Attributes
    ----------
    log_evidence
        The approximate ln L, marginalised over the weights, up to a constant.
    """

    def __init__(
        self, surface: Surface, expansion: Expansion, meshes: Vertices, scales: np.ndarray
    ) -> None:
        self._meshes, parts = meshes, []
        for index, (term, mesh) in enumerate(zip(surface.terms, meshes, strict=True)):
            simplices = term.box.triangulate_vertices(mesh)
            spread = expansion.spread_to_mesh(index, simplices, len(mesh))
            parts.append((*spread, *term.compute_precision(mesh, scales[index])))
        slopes, gradients, precisions, log_determinants = zip(*parts, strict=True)
        self._prior_precision = block_diag(*precisions)
        self._root, self._center = factorize_gaussian(
            np.vstack(slopes), np.hstack(gradients), self._prior_precision, expansion.targets, 1.0
        )
        self._log_volume_ratio = -sum(log_determinants) / 2 - np.log(self._root.diagonal()).sum()
        self.log_evidence = self._log_volume_ratio + self._center @ self._center / 2

    def draw_vertices(self, rng: np.random.Generator) -> Vertices:
        """Return the meshes with new weights."""
        weights = dtrsv(self._root, self._center + rng.standard_normal(len(self._center)))
        parts = np.split(weights, np.cumsum([*map(len, self._meshes)])[:-1])
        return tuple(
            np.column_stack([mesh[:, :-1], part])
            for mesh, part in zip(self._meshes, parts, strict=True)
        )

    def compute_log_ratio(self, vertices: Vertices) -> float:
        """Return ln(prior / proposal) at the weights of `vertices`."""
        weights = np.concatenate([mesh[:, -1] for mesh in vertices])
        whitened = dtrmv(self._root, weights) - self._center
        exponent = whitened @ whitened - weights @ self._prior_precision @ weights
        return self._log_volume_ratio + exponent / 2


class _MeshDraws(NamedTuple):
    """Meshes with weights, and at each ln(prior / proposal) and ln of its approximate evidence."""

    vertices: list[Vertices]
    log_ratios: np.ndarray
    log_evidences: np.ndarray


class _SurfaceProposal:
    """Proposes the state of an additive surface. Its scales are fitted to `states`."""

    def __init__(
        self,
        surface: Surface,
        expansion: Expansion,
        states: Sequence[State],
        held_out: Sequence[State],
        rng: np.random.Generator,
    ) -> None:
        self._surface, self._expansion = surface, expansion
        priors: list = [term.weight_prior for term in surface.terms]
        self._medians, self._widths = np.transpose(
            [(p.median_scale, p.scale_width) for p in priors]
        )
        scores, held_out_scores = map(self._standardize_scales, (states, held_out))
        self._scales = _FittedProposal(scores, held_out_scores, rng)

    def _standardize_scales(self, states: Sequence[State]) -> np.ndarray:
        return np.log([state.scales for state in states] / self._medians) / self._widths

    def _evaluate_meshes(
        self, meshes: Sequence[Vertices], scores: np.ndarray, rng: np.random.Generator | None
    ) -> _MeshDraws:
        """Evaluate `meshes` at the standardised scales `scores`; with `rng`, draw their weights."""
        rows = []
        for mesh, scales in zip(meshes, self._medians * np.exp(self._widths * scores), strict=True):
            proposal = _WeightProposal(self._surface, self._expansion, mesh, scales)
            mesh = proposal.draw_vertices(rng) if rng else mesh
            rows.append((mesh, proposal.compute_log_ratio(mesh), proposal.log_evidence))
        vertices, *logs = zip(*rows, strict=True)
        # NaN marks a singular covariance, at a scale that the prior all but excludes.
        logs = np.nan_to_num(logs + self._scales.compute_log_ratios(scores), nan=-np.inf)
        return _MeshDraws(list(vertices), *logs)

    def evaluate_states(self, states: Sequence[State]) -> _MeshDraws:
        """Evaluate the proposal at posterior draws."""
        meshes = [state.vertices for state in states]
        return self._evaluate_meshes(meshes, self._standardize_scales(states), None)

    def draw_meshes(self, count: int, rng: np.random.Generator) -> _MeshDraws:
        """Return `count` independent proposals."""
        terms = self._surface.terms
        meshes = [
            tuple(t.sort_nodes(t.draw_positions(rng, t.node_count_bounds[1])) for t in terms)
            for _ in range(count)
        ]
        return self._evaluate_meshes(meshes, self._scales.draw_points(count, rng), rng)


def _expand_at_draws(likelihood: Likelihood, states: Sequence[State]) -> Expansion:
    references = states[:: -(-len(states) // _REFERENCE_COUNT)]
    data = likelihood.data
    reference = Reference(likelihood, references, (WeightCache(data), WeightCache(data)))
    coarse_count, fine_count = (count * data.n_events for count in _CELLS_PER_EVENT)
    cells = MeshSurrogate(likelihood, reference, (coarse_count, fine_count)).fine
    return expand_likelihood(cells, references, data.birth_bins)


def _propose_surfaces(
    proposal: _SurfaceProposal, states: Sequence[State], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[Vertices], np.ndarray, float]:
    """Draw about `count` surfaces, by rejection control (Liu, Chen and Wong 1998).

    A mesh is kept with a probability that grows with its approximate evidence, which is far cheaper
    than an exact ln L.

    Returns
    -------
    state_log_ratios, vertices, log_ratios
        ln(prior / proposal) at `states`, and the kept meshes with that ratio.
    variance
        That of the log of the proposal's estimated normalisation.
    """
    posterior = proposal.evaluate_states(states)
    pilot = proposal.draw_meshes(_PILOT_COUNT, rng).log_evidences
    threshold = min(
        np.median(posterior.log_evidences), np.quantile(pilot, 1 - _MIN_RETAINED_FRACTION / 2)
    )
    fraction = np.exp(np.minimum(pilot - threshold, 0)).mean()
    draws = proposal.draw_meshes(math.ceil(count / fraction), rng)
    log_probabilities = np.minimum(draws.log_evidences - threshold, 0)
    probabilities = np.exp(log_probabilities)
    kept = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
    log_fraction = math.log(probabilities.mean())
    return (
        posterior.log_ratios - np.minimum(posterior.log_evidences - threshold, 0) + log_fraction,
        [draws.vertices[index] for index in kept],
        draws.log_ratios[kept] - log_probabilities[kept] + log_fraction,
        float((probabilities / probabilities.mean()).var() / len(probabilities)),
    )


def _compute_log_target(likelihood: Likelihood, vertices: Vertices, hyper: np.ndarray) -> float:
    if not likelihood.model.hyperprior.contains(hyper):
        return -math.inf
    evaluation = likelihood.evaluate_vertices(vertices, likelihood.model.build_hyper_dict(hyper))
    is_valid = likelihood.compute_variance_ratio(evaluation) <= 1
    return evaluation.log_marginal if is_valid else -math.inf


@threadpool_limits.wrap(limits=1)
def estimate_log_evidence(
    likelihood: Likelihood, chains: Sequence[Sequence[State]], log_marginals: np.ndarray, seed: int
) -> tuple[float, float]:
    """Return ln Z and its Monte Carlo standard error, which is infinite without an estimate.

    Parameters
    ----------
    likelihood
        In single precision, with a surface whose intercept is free.
    chains, log_marginals
        The posterior draws by chain, and their (chains, draws) `Evaluation.log_marginal`.
    seed
        Seeds the proposals.
    """
    model, rng = likelihood.model, np.random.default_rng(seed)
    block = Block(frozenset(model.free), np.arange(len(model.free)), model.hyperprior)
    size = log_marginals.shape[1] // 2
    halves = [[state for chain in chains for state in chain[i : i + size]] for i in (0, size)]
    count = int(np.clip(_PROPOSALS_PER_DRAW * log_marginals.size, *_PROPOSAL_COUNT_BOUNDS)) // 2
    expansion = _expand_at_draws(likelihood, halves[0] + halves[1]) if model.surface.terms else None
    posterior_ratios, proposed_ratios, variance = [], [], 0.0
    # A proposal is too close to the draws that it is fitted to, so it is paired with the others.
    for states, fitted_states in (halves, halves[::-1]):
        probits, fitted_probits = (
            block.compute_probits(np.array([state.hyper for state in part]))
            for part in (states, fitted_states)
        )
        hyper_proposal = _FittedProposal(fitted_probits, probits, rng)
        state_ratios, meshes, ratios = np.zeros(1), [states[0].vertices] * count, np.zeros(count)
        if expansion:
            proposal = _SurfaceProposal(model.surface, expansion, fitted_states, states, rng)
            state_ratios, meshes, ratios, part = _propose_surfaces(proposal, states, count, rng)
            variance += part / 4
        points = hyper_proposal.draw_points(len(meshes), rng)
        pairs = zip(meshes, block.compute_values(points), strict=True)
        ratios += [_compute_log_target(likelihood, *pair) for pair in pairs]
        proposed_ratios.append(ratios + hyper_proposal.compute_log_ratios(points))
        state_ratios = state_ratios + hyper_proposal.compute_log_ratios(probits)
        posterior_ratios.append(state_ratios.reshape(len(chains), size))
    removals = np.hstack(posterior_ratios) + log_marginals[:, : 2 * size]
    offset = float(np.median(removals))
    log_ratio, bridge_variance = estimate_log_ratio(
        removals - offset, np.hstack(proposed_ratios)[None] - offset
    )
    return log_ratio + offset - model.hyperprior.log_volume, math.sqrt(bridge_variance + variance)
