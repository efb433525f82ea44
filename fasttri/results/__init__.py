"""Stored results and the quantities derived from them."""
