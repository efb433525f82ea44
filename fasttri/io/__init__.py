"""Atomic writes, directory locks and the overwrite policy."""
