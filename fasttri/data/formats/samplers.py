"""The HDF5 posterior files of PyCBC Inference and LALInference. The user names their prior."""

import h5py
import numpy as np

from fasttri.data.chirp_mass import compute_chirp_mass_per_primary
from fasttri.data.columns import Table, convert_to_floats
from fasttri.data.priors import Origin
from fasttri.errors import FasttriError

_ORIGIN = Origin(mass_frame="detector")


def is_pycbc(file: h5py.File) -> bool:
    """Return whether `file` has PyCBC's samples group and spin names."""
    return any(f"samples/{name}" in file for name in ("spin1_polar", "spin1z"))


def read_pycbc_samples(file: h5py.File) -> tuple[Table, Origin]:
    """Read the posterior with the heavier body first; PyCBC allows either and has q = m1 / m2."""
    columns = {name: values[()] for name, values in file["samples"].items()}
    if any(np.ndim(values) > 1 for values in columns.values()):
        raise FasttriError(
            "it holds the sampler's chains, burn-in included. Make a posterior file of it with "
            "pycbc_inference_extract_samples."
        )
    ratio = columns.pop("q", None)
    for frame in ("", "src"):
        chirp_mass = columns.pop(f"{frame}mchirp", None)
        if chirp_mass is not None and ratio is not None and f"{frame}mass2" not in columns:
            mass_2 = convert_to_floats(chirp_mass, "mchirp") / compute_chirp_mass_per_primary(ratio)
            columns |= {f"{frame}mass1": mass_2 * ratio, f"{frame}mass2": mass_2}
    if frames := [frame for frame in ("", "src") if f"{frame}mass2" in columns]:
        swapped = columns[f"{frames[0]}mass2"] > columns[f"{frames[0]}mass1"]
        for primary_name in [
            name for name in columns if name.startswith(("mass1", "srcmass1", "spin1"))
        ]:
            if (secondary_name := primary_name.replace("1", "2")) in columns:
                pair = np.array([columns[primary_name], columns[secondary_name]])
                columns[primary_name], columns[secondary_name] = np.where(swapped, pair[::-1], pair)
    return Table.from_source(columns), _ORIGIN


def read_lalinference_samples(file: h5py.File) -> tuple[Table, Origin]:
    """Read the posterior of a `file` with a group `lalinference`."""
    runs = [run for run in file["lalinference"].values() if "posterior_samples" in run]
    if len(runs) != 1:
        raise FasttriError(
            f"it has {len(runs)} tables 'posterior_samples', where one is needed. Make a "
            "posterior file of it with lalinference_nest2pos or cbcBayesMCMC2pos."
        )
    return Table.from_source(runs[0]["posterior_samples"]), _ORIGIN
