"""Cheap approximations of the likelihood, which guide the transitions."""
