"""The likelihood of both surfaces in plain SciPy, sharing no code with fasttri."""

import itertools

import numpy as np
from astropy.cosmology import Planck15
from scipy import stats
from scipy.interpolate import LinearNDInterpolator


def integrate_power_law(low, high, slope):
    """The integral of x^slope from `low` to `high`."""
    if abs(slope + 1) < 1e-9:
        return np.log(high / low)
    return (high ** (slope + 1) - low ** (slope + 1)) / (slope + 1)


def compute_truncated_normal_pdf(x, mean, width, low):
    normalization = stats.norm.cdf(1, mean, width) - stats.norm.cdf(low, mean, width)
    return stats.norm.pdf(x, mean, width) / normalization


class Oracle:
    """The reference likelihood of one mesh. The constructor precomputes state-independent terms."""

    def __init__(self, catalog, axes):
        tables = [event.columns for event in catalog.events] + [catalog.injections.columns]
        self.rows = {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
        lengths = [len(table["prior"]) for table in tables]
        self.starts = np.cumsum([0, *lengths[:-1]])
        self.counts = np.array([*lengths[:-1], catalog.injections.total_generated])
        mass, q = self.rows["mass_1"], self.rows["mass_ratio"]
        self.weight = np.where(mass * q > 3, 1 / self.rows["prior"], 0)
        if "total_mass" in axes:
            self.rows["total_mass"] = mass * (1 + q)
            self.weight *= 1 + q
            q_min = 3 / (self.rows["total_mass"] - 3)
        else:
            q_min = 3 / mass
        self.q_min = np.where(self.weight > 0, q_min, 0.5)
        self.points = np.column_stack([self.rows[name] for name in axes])
        self.corners = np.array(list(itertools.product(*axes.values())), float)

    def compute_factors(self, hyper):
        return self.compute_mass_ratio_density(hyper) * self.compute_spin_density(hyper)

    def compute_mass_ratio_density(self, hyper):
        rows, cut = self.rows, hyper["q_cut"]
        q, scaled_q_min = rows["mass_ratio"] / cut, self.q_min / cut
        normalization = integrate_power_law(np.minimum(scaled_q_min, 1), 1, hyper["alpha_1"])
        normalization += integrate_power_law(np.maximum(scaled_q_min, 1), 1 / cut, hyper["alpha_2"])
        return q ** np.where(q < 1, hyper["alpha_1"], hyper["alpha_2"]) / (cut * normalization)

    def compute_spin_density(self, hyper):
        rows, density, aligned = self.rows, 1.0, hyper["xi_spin"]
        for component in "12":
            density *= compute_truncated_normal_pdf(
                rows[f"a_{component}"], hyper["mu_chi"], hyper["sigma_chi"], 0
            )
            tilt = rows[f"cos_tilt_{component}"]
            aligned = aligned * compute_truncated_normal_pdf(
                tilt, hyper["mu_spin"], hyper["sigma_spin"], -1
            )
        return density * (aligned + (1 - hyper["xi_spin"]) / 4)

    def __call__(self, nodes, corner_weights, hyper):
        """ln L, its variance and N_det."""
        surface = LinearNDInterpolator(
            np.vstack([self.corners, nodes[:, :-1]]),
            np.concatenate([corner_weights, nodes[:, -1]]),
            fill_value=-np.inf,
        )
        log_likelihood, event_variance, relative_variance, n_detected = self.reduce_weights(
            np.exp(surface(self.points)) * self.compute_factors(hyper) * self.weight
        )
        return log_likelihood, event_variance + relative_variance * n_detected**2, n_detected

    def reduce_weights(self, y):
        """ln L, the events' variance, the relative variance of N_det, and N_det."""
        weight_sums, squared_weight_sums = (
            np.add.reduceat(y, self.starts),
            np.add.reduceat(y * y, self.starts),
        )
        means, relative_variance = (
            weight_sums / self.counts,
            squared_weight_sums / weight_sums**2 - 1 / self.counts,
        )
        return (
            np.log(means[:-1]).sum() - means[-1],
            relative_variance[:-1].sum(),
            relative_variance[-1],
            means[-1],
        )


def to_mesh_coordinate(name, values):
    """Transform `values` to the coordinate in which a term is piecewise linear."""
    if name == "redshift":
        return np.log1p(values)
    if name == "chi_eff":
        return np.arcsinh(np.divide(values, 0.25))
    return np.log(values) if name in ("total_mass", "mass_1") else np.asarray(values, float)


def evaluate_term(names, axes, lengths, nodes, corner_weights, columns):
    """One term of the additive surface at the rows of `columns`; -inf outside its box."""
    bounds = [to_mesh_coordinate(name, np.array(axes[name], float)) for name in names]
    if len(names) == 2:  # an interaction's mesh is wider by 0.3 of a length, or of a shorter axis
        margins = [
            0.3 * min(lengths[name], np.ptp(e)) for name, e in zip(names, bounds, strict=True)
        ]
        bounds = [
            axis_bounds + np.array([-m, m]) for axis_bounds, m in zip(bounds, margins, strict=True)
        ]
    node_points = np.column_stack([to_mesh_coordinate(n, nodes[:, i]) for i, n in enumerate(names)])
    vertex_points = np.vstack([list(itertools.product(*bounds)), node_points])
    weights = np.append(corner_weights, nodes[:, -1])
    query_points = np.column_stack([to_mesh_coordinate(name, columns[name]) for name in names])
    if len(names) == 1:
        order = np.argsort(vertex_points[:, 0])
        return np.interp(
            query_points[:, 0], vertex_points[order, 0], weights[order], -np.inf, -np.inf
        )
    units = np.array([lengths[name] for name in names])
    return LinearNDInterpolator(vertex_points / units, weights, fill_value=-np.inf)(
        query_points / units
    )


def compute_isotropic_chi_eff_density(chi_eff, q, max_spin):
    """The density of chi_eff at given q, for isotropic spins of uniform magnitude <= `max_spin`.

    Each aligned component has the density -ln|s / max_spin| / (2 max_spin). The convolution is
    split at the singular points and integrated by tanh-sinh quadrature.
    """
    total, ones = chi_eff * (1 + q) / max_spin, np.ones_like(q)
    low, high = np.maximum((total - 1) / q, -ones), np.minimum((total + 1) / q, ones)
    breakpoints = np.sort([low, np.clip(0, low, high), np.clip(total / q, low, high), high], axis=0)
    steps, integral = np.arange(-24, 25) / 8, 0.0
    inner = np.pi / 2 * np.sinh(steps)
    rule = np.tanh(inner), np.pi / 16 * np.cosh(steps) / np.cosh(inner) ** 2
    for start, end in itertools.pairwise(breakpoints):
        for node, weight in zip(*rule, strict=True):
            secondary_spin = start + (end - start) * (1 + node) / 2
            logs = np.log(np.maximum(np.abs([secondary_spin, total - q * secondary_spin]), 1e-300))
            integral = integral + weight * (end - start) / 2 * logs.prod(axis=0) / 4
    return integral * (1 + q) / max_spin


class AdditiveOracle(Oracle):
    """The additive surface on a mass and any other axes. `lengths` scale the interactions' axes."""

    MAX_SPIN, MAX_REDSHIFT = 0.99, 1.9

    def __init__(self, catalog, axes, lengths):
        super().__init__(catalog, {name: axes[name] for name in axes if name != "chi_eff"})
        self.axes, self.lengths, rows = axes, lengths, self.rows
        q, z = rows["mass_ratio"], rows["redshift"]
        if "mass_ratio" in axes:  # nothing then bounds the secondary mass
            self.weight = (1 + q if "total_mass" in axes else 1) / rows["prior"]
        self.weight = self.weight * self.compute_differential_volume(z) / (1 + z)
        if "redshift" in axes:
            self.weight *= catalog.injections.analysis_time
        if "chi_eff" in axes:
            aligned = [rows[f"a_{component}"] * rows[f"cos_tilt_{component}"] for component in "12"]
            rows["chi_eff"] = (aligned[0] + q * aligned[1]) / (1 + q)
            allowed = np.maximum(rows["a_1"], rows["a_2"]) <= self.MAX_SPIN
            marginal = compute_isotropic_chi_eff_density(
                np.where(allowed, rows["chi_eff"], 0), q, self.MAX_SPIN
            )
            self.weight *= allowed / (4 * self.MAX_SPIN**2 * marginal)

    @staticmethod
    def compute_differential_volume(z):
        return 4 * np.pi * Planck15.differential_comoving_volume(z).to_value("Gpc3/sr")

    def compute_redshift_density(self, hyper):
        nodes, weights = np.polynomial.legendre.leggauss(60)
        grid, z = self.MAX_REDSHIFT * (nodes + 1) / 2, self.rows["redshift"]
        normalization = weights @ (
            self.compute_differential_volume(grid) * (1 + grid) ** (hyper["lamb"] - 1)
        )
        return (
            (1 + z) ** hyper["lamb"]
            * (z <= self.MAX_REDSHIFT)
            / (normalization * self.MAX_REDSHIFT / 2)
        )

    def compute_factors(self, hyper):
        densities = {
            "mass_ratio": self.compute_mass_ratio_density,
            "chi_eff": self.compute_spin_density,
            "redshift": self.compute_redshift_density,
        }
        return np.prod(
            [
                compute_density(hyper)
                for name, compute_density in densities.items()
                if name not in self.axes
            ],
            axis=0,
        )

    def __call__(self, nodes, corner_weights, hyper):
        """ln L, its variance and N_det."""
        surface = hyper["level"] + sum(
            evaluate_term(
                key.split(":"), self.axes, self.lengths, nodes[key], corner_weights[key], self.rows
            )
            for key in nodes
        )
        log_likelihood, event_variance, relative_variance, n_detected = self.reduce_weights(
            np.exp(surface) * self.compute_factors(hyper) * self.weight
        )
        return (
            log_likelihood,
            event_variance + relative_variance * (len(self.counts) - 1) ** 2,
            n_detected,
        )


def draw_additive_state(rng, axes, n_nodes):
    """Draw a state with a term for each axis and for each pair of axes."""
    nodes, corners = {}, {}
    for names in [*itertools.combinations(axes, 1), *itertools.combinations(axes, 2)]:
        key = ":".join(names)
        nodes[key], corners[key], hyper = draw_random_state(
            rng, {n: axes[n] for n in names}, n_nodes
        )
        nodes[key][:, -1] /= 3
        corners[key] /= 3
    return nodes, corners, hyper | {"lamb": rng.uniform(-2, 5), "level": rng.normal(-4, 1)}


def draw_random_state(rng, axes, n_nodes):
    """Draw random hyperparameters, and nodes concentrated at low masses as in the posterior."""
    low, high = np.array(list(axes.values()), float).T
    positions = low + (high - low) * rng.random((n_nodes, len(axes))) ** np.where(high > 20, 2.5, 1)
    ranges = {
        "q_cut": (0.5, 1), "alpha_1": (0, 10), "alpha_2": (-10, 10), "mu_chi": (0, 1),
        "sigma_chi": (0.05, 1), "xi_spin": (0, 1), "mu_spin": (-1, 1), "sigma_spin": (0.01, 4),
    }  # fmt: skip
    nodes = np.column_stack([positions, rng.normal(0, 2, n_nodes)])
    return nodes, rng.normal(0, 2, 2 ** len(axes)), {k: rng.uniform(*r) for k, r in ranges.items()}
