"""The public names of fasttri. Those up to `FasttriError` are attributes of `fasttri` itself."""

from fasttri.analysis.null_simulation import Rehearsal, rehearse
from fasttri.analysis.run import run, sample
from fasttri.config import Config
from fasttri.data.tables import Catalog, Event, Injections
from fasttri.errors import FasttriError
from fasttri.likelihood.likelihood import Evaluation, Likelihood
from fasttri.mock.survey import simulate
from fasttri.mock.truth import Truth
from fasttri.model.factors import Factor
from fasttri.reporting.compare import compare
from fasttri.reporting.report import report
from fasttri.results.derived import DerivedPosterior
from fasttri.results.distributions import Curve, Moments
from fasttri.results.estimates import Band, Estimate
from fasttri.results.export import export
from fasttri.results.figures.plot import plot
from fasttri.results.posterior import Posterior
from fasttri.results.result import Result
from fasttri.results.terms import TermDraws
from fasttri.sampling.convergence import BayesFactor, Diagnostics
from fasttri.sampling.ensemble import eryn_sampler, walker_state
from fasttri.surface.triangulation import Triangulation

__all__ = [  # noqa: RUF022
    "run", "sample", "report", "compare", "export", "rehearse", "simulate", "eryn_sampler",
    "Result", "Likelihood", "Config", "Catalog", "Event", "Injections", "Factor", "Truth",
    "Triangulation", "FasttriError",
    "Posterior", "DerivedPosterior",
    "Evaluation", "BayesFactor", "Diagnostics", "TermDraws", "Curve", "Moments", "Band",
    "Estimate", "Rehearsal", "plot", "walker_state",
]  # fmt: skip
