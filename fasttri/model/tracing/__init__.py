"""Compilation of users' factors, by tracing their functions with symbolic arrays."""
