"""Does the effective spin broaden above some mass? Run it with: python spin_transition.py"""

from scipy.stats import truncnorm

import fasttri


def compute_density(chi_eff, mass_1, mean, light_width, heavy_width, transition):
    width = light_width + (heavy_width - light_width) * (mass_1 > transition)
    return truncnorm.pdf(chi_eff, (-0.99 - mean) / width, (0.99 - mean) / width, mean, width)


widths = dict.fromkeys(["light_width", "heavy_width"], {"log_uniform": (0.01, 1)})  # noqa: RUF024
priors = {"mean": (-0.99, 0.99), **widths, "transition": (20, 80)}
factor = fasttri.Factor(compute_density, ["chi_eff", "mass_1"], priors, given=["mass_1"])

if __name__ == "__main__":
    configs = ["gwtc3_spin_transition.toml", "gwtc3_gaussian_spin.toml"]
    fasttri.compare([fasttri.run(config, config[:-5]) for config in configs], "comparison")
