"""Export the hyperparameters as a bilby result, under gwpopulation's names."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fasttri.errors import FasttriError
from fasttri.io.atomic import write_files
from fasttri.io.overwrite import BILBY_KIND, BILBY_SAMPLER_NAME
from fasttri.model.hyperprior import get_prior_bounds, is_prior_table
from fasttri.model.population import Population
from fasttri.results import axes
from fasttri.results.rates import rate_on_grid
from fasttri.results.result import Result


def get_export_names(result: Result) -> dict[str, str]:
    """Return each hyperparameter's name in the collaboration's files, where that is not taken."""
    renamed = {n: p.export_name for n, p in result.model.parameters.items() if p.export_name}
    taken = result.model.priors.keys() - renamed.keys()
    return {n: renamed[n] if renamed.get(n, n) not in taken else n for n in result.model.priors}


def _get_implied_values(result: Result) -> dict[str, float]:
    """Return the arguments of gwpopulation's models that are fixed in the built-in ones."""
    models = result.model.parametric if isinstance(result.model, Population) else {}
    values = {"mmax": models["mass"].bounds[1]} if "mass" in models else {}
    return values | ({"amax": 1.0} if "alpha_chi" in result.model.parameters else {})


def _convert_prior(bilby: Any, prior: Any, name: str, symbol: str | None) -> Any:
    low, high = get_prior_bounds(prior)
    if low == high:
        return bilby.core.prior.DeltaFunction(low, name)
    is_log = is_prior_table(prior) and "log_uniform" in prior
    prior_type = bilby.core.prior.LogUniform if is_log else bilby.core.prior.Uniform
    return prior_type(low, high, name, symbol and f"${symbol}$")


def write_bilby_result(result: Result, path: Path) -> None:
    """Write all draws of the hyperparameters, and of the local rate, to the JSON file `path`."""
    try:
        import bilby
        import pandas as pd
    except ImportError:
        raise FasttriError(f'{path} is a bilby result, which needs the extra "bilby".') from None
    model, names = result.model, get_export_names(result)
    columns: dict[str, Any] = _get_implied_values(result)
    columns |= {names[name]: draws.ravel() for name, draws in result.hyper.items()}
    statistics = {name: getattr(result, name).ravel() for name in ("log_likelihood", "variance")}
    is_finite = axes.has_volumetric_rate(result) and not axes.diverges_at_zero_redshift(result)
    if is_finite and axes.get_variable_bounds(result, "redshift")[0] == 0:
        rates = rate_on_grid(result, {"redshift": 0.0}).ravel()
        statistics |= {"rate": rates, "log_10_rate": np.log10(rates)}
    columns |= {f"fasttri_{n}" if n in columns else n: x for n, x in statistics.items()}
    log_evidence = np.nan, np.nan
    try:
        log_evidence = result.log_evidence
    except FasttriError as error:
        logging.getLogger("fasttri").warning("The export has no evidence. %s", error)
    symbols = {name: parameter.symbol for name, parameter in model.parameters.items()}
    priors = {
        names[n]: _convert_prior(bilby, prior, names[n], symbols.get(n))
        for n, prior in model.priors.items()
    }
    bilby_result = bilby.core.result.Result(
        label=path.stem.removesuffix("_result"),
        sampler=BILBY_SAMPLER_NAME,
        search_parameter_keys=[names[name] for name in model.free],
        fixed_parameter_keys=[names[name] for name in model.fixed],
        priors=bilby.core.prior.PriorDict(priors),
        parameter_labels=[priors[names[name]].latex_label for name in model.free],
        parameter_labels_with_unit=[priors[names[name]].latex_label for name in model.free],
        posterior=pd.DataFrame(columns),
        log_evidence=log_evidence[0],
        log_evidence_err=log_evidence[1],
        meta_data={"event_ids": result.event_names, "converged": result.converged},
    )
    with tempfile.TemporaryDirectory() as directory:
        bilby_result.save_to_file(temporary_path := f"{directory}/result.json", outdir=directory)
        document = json.loads(Path(temporary_path).read_bytes())
    # The first key identifies the file as fasttri's, and the directory would be a private path.
    document = {"sampler": None, **document, "outdir": "."}
    write_files({path: (BILBY_KIND, json.dumps(document).encode())})
