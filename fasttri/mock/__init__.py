"""Mock surveys with a known population."""
