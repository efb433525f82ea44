"""The surface of a model without axes."""

from collections.abc import Sequence

import numpy as np

from fasttri.surface.box import Box
from fasttri.surface.surface import Surface, Vertices


class ConstantSurface(Surface):
    """An intercept alone. It has no terms, and its state is one vertex without coordinates."""

    def __init__(self) -> None:
        super().__init__(Box({}, {}), (), additive=True)

    def __call__(self, vertices: Vertices, unit_points: np.ndarray) -> np.ndarray:
        return np.full(len(unit_points), vertices[0].item())

    def join_terms(self, parts: Sequence[np.ndarray]) -> Vertices:
        return (self.box.corner_vertices.copy(),)

    def triangulate_terms(self, vertices: Vertices) -> list[np.ndarray]:
        return []

    def evaluate_blocks(
        self, vertices: Vertices, points: np.ndarray, boxes: np.ndarray, out: np.ndarray
    ) -> None:
        out.fill(vertices[0].item())
