"""Initial states, and the adaptation of the tuning during warm-up."""
