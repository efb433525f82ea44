"""The population model: the axes, the parametric factors and their priors."""
