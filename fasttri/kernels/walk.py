"""Multilevel delayed acceptance for one mesh, with a coarse and a fine surrogate.

Single steps use only the coarse surrogate. A subchain of tens of steps from x to x' is accepted
with probability

    min(1, L_fine(x') L_coarse(x) / (L_fine(x) L_coarse(x'))).

The caller applies the same test to the whole transition, with the exact likelihood.
"""

import numpy as np
from numpy.random import Generator

from fasttri.kernels.cells import (
    Surrogate,
    commit_or_revert,
    compute_expected_detections,
    compute_surrogate_log_likelihood,
    update_cells,
)
from fasttri.kernels.compiler import inner_kernel, kernel
from fasttri.kernels.mesh import N_COMMITTED, N_VERTICES, Mesh, copy_mesh, undo
from fasttri.kernels.moves import BIRTH, DEATH, MOVE_NAMES, Moves, accept, pick_vertex, propose
from fasttri.kernels.prior import MeshPrior, fill_precision

#: The row of the acceptance counts that records subchains.
SUBCHAIN = len(MOVE_NAMES)


@inner_kernel
def _update_log_likelihood(
    mesh: Mesh, first_simplex: int, surrogate: Surrogate, beta: float
) -> float:
    """Return the surrogate ln L after updating the cache from `first_simplex` onwards."""
    cells, cache, scoring, tilt = surrogate
    update_cells(mesh, first_simplex, cells, cache)
    return compute_surrogate_log_likelihood(
        cache.sums[1],
        compute_expected_detections(mesh, first_simplex, cache, scoring, tilt),
        scoring,
        beta,
    )[0]


@inner_kernel
def _run_subchain(
    mesh: Mesh,
    coarse: Surrogate,
    current: float,
    prior: MeshPrior,
    moves: Moves,
    beta: float,
    n_steps: int,
    rng: Generator,
    acceptance_counts: np.ndarray,
) -> float:
    """Run `n_steps` steps from the coarse ln L `current`, and return the final coarse ln L.

    Births and deaths are lifted (Gagnon and Doucet 2021): the direction reverses only at a
    rejection, so the node count mixes faster. A random initial direction keeps the subchain
    reversible.
    """
    jump_direction = BIRTH if rng.random() < 0.5 else DEATH
    for _ in range(n_steps):
        move_type, uniform_draw = 0, rng.random()
        for index in range(len(moves.cumulative_probabilities) - 1):
            move_type += uniform_draw >= moves.cumulative_probabilities[index]
        if move_type <= DEATH:
            move_type, jump_direction = jump_direction, BIRTH + DEATH - jump_direction
        vertex = pick_vertex(mesh, move_type, prior, rng)
        if vertex < 0:
            continue
        acceptance_counts[move_type, 0] += 1
        log_ratio = propose(mesh, move_type, vertex, prior, moves, rng)
        accepted = False
        if log_ratio > -np.inf:
            proposed = _update_log_likelihood(mesh, mesh.sizes[N_COMMITTED], coarse, beta)
            accepted = proposed - current + log_ratio > -rng.standard_exponential()
            commit_or_revert(coarse.cache, accepted)
            current = proposed if accepted else current
        if accepted:
            acceptance_counts[move_type, 1] += 1
            accept(mesh, move_type, vertex, prior)
            jump_direction = move_type if move_type <= DEATH else jump_direction
        else:
            undo(mesh)
    return current


@kernel
def run_surrogate_transition(
    mesh: Mesh,
    backup: Mesh,
    coarse: Surrogate,
    fine: Surrogate,
    prior: MeshPrior,
    moves: Moves,
    beta: float,
    subchain_lengths: np.ndarray,
    rng: Generator,
    acceptance_counts: np.ndarray,
) -> float:
    """Run a surrogate transition of `mesh` and return the change in the fine ln L.

    Each step draws its move type at random, so the transition is reversible.

    Parameters
    ----------
    backup
        Workspace from which `mesh` is restored after a rejected subchain.
    subchain_lengths
        Step counts, which must be independent draws from one distribution.
    acceptance_counts
        Incremented by the proposed and accepted counts of each move type and of subchains.

    Returns
    -------
    float
        The final minus the initial fine surrogate ln L, tempered by `beta`. `mesh` is modified in
        place and holds the final state.
    """
    # Numba gives a literal its own type, which would compile every callee again.
    initial = current = _update_log_likelihood(mesh, np.int64(0), fine, beta)
    coarse_current, accepted = 0.0, False
    for n_steps in subchain_lengths:
        copy_mesh(mesh, backup)
        if not accepted:
            fill_precision(prior, mesh.vertices, mesh.sizes[N_VERTICES])
            coarse_current = _update_log_likelihood(mesh, np.int64(0), coarse, beta)
            commit_or_revert(coarse.cache, np.bool_(True))
        coarse_proposed = _run_subchain(
            mesh, coarse, coarse_current, prior, moves, beta, n_steps, rng, acceptance_counts
        )
        proposed = _update_log_likelihood(mesh, np.int64(0), fine, beta)
        accepted = (proposed - current) - (
            coarse_proposed - coarse_current
        ) > -rng.standard_exponential()
        acceptance_counts[SUBCHAIN, 0] += 1
        if accepted:
            acceptance_counts[SUBCHAIN, 1] += 1
            current, coarse_current = proposed, coarse_proposed
        else:
            copy_mesh(backup, mesh)
    return current - initial
