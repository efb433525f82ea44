"""Markov chain Monte Carlo sampling of the posterior."""
