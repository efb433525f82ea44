"""The likelihood, computed from tables of posterior samples and injections."""
