"""Execution of chain segments on threads, processes, MPI ranks or a user's pool."""
