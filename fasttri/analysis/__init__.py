"""Whole analyses: runs, their resumption, and null simulations."""
