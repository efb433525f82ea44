"""Readers and tables for posterior samples, injections and their priors."""
