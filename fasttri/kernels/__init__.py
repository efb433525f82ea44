"""Numba kernels on arrays and scalars. They import no other part of the package."""
