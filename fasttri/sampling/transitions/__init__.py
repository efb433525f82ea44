"""Proposals with a common interface and one tuning record per type."""
