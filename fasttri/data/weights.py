"""Sample weights, detection flags and systematic resampling."""

import re

import numpy as np

from fasttri.data.columns import Columns, Table, get_standard_name
from fasttri.errors import FasttriError

#: The column that stores an event's weights, of mean 1, once its `prior` is divided by them.
APPLIED_WEIGHT_COLUMN = "folded_w"
#: Rows with ln(weight / max weight) at or below this are dropped: their `prior` could overflow.
_MIN_LOG_WEIGHT = -70.0
_FLAG_PATTERN = re.compile(
    r"(is|was)?[\s_]?(found|detected|recovered|missed)([\s_]?(flag|mask))?", re.I
)
_FAR_PATTERN = re.compile(r"(?:^|[\s_-])(i?)(?:far|false[\s_-]alarm[\s_-]rate)(?:$|[\s_-])", re.I)


def mask_zero_weights(table: Table) -> None:
    """Set `table.row_mask` to exclude the samples whose weight is zero or negligible."""
    log_weights = _combine_log_weights(_read_log_weights(table))
    if log_weights is not None and log_weights.min() <= _MIN_LOG_WEIGHT:
        table.row_mask = log_weights > _MIN_LOG_WEIGHT


def mask_missed_injections(table: Table) -> None:
    """Set `table.row_mask` to exclude the injections that a detection flag marks as missed."""
    found_mask = _read_found_mask(table)
    if found_mask is not None and not found_mask.all():
        if not found_mask.any():
            raise FasttriError("its detection flags mark no injection as found.")
        table.row_mask = found_mask


def apply_sample_weights(columns: Columns, table: Table) -> Columns:
    """Return an event's `columns` with `prior` divided by any sample weights in `table`.

    Parameters
    ----------
    columns
        Arrays of shape (n_samples,), including `prior`.
    table
        The source table, which may have weight or log-weight columns.

    Returns
    -------
    Columns
        The rows with non-negligible weight, with the weights (normalised to mean 1) multiplied into
        `APPLIED_WEIGHT_COLUMN`. `columns` itself if the samples are unweighted.
    """
    log_columns = _read_log_weights(table, columns["prior"].shape)
    log_weights = _combine_log_weights(log_columns)
    if log_weights is None or not log_weights.any():
        return columns
    mask = log_weights > _MIN_LOG_WEIGHT
    weights = np.exp(log_weights[mask])
    weights /= weights.mean()
    columns = {name: values[mask] for name, values in columns.items() if name not in log_columns}
    applied_weights = weights * columns.get(APPLIED_WEIGHT_COLUMN, 1.0)
    return columns | {"prior": columns["prior"] / weights, APPLIED_WEIGHT_COLUMN: applied_weights}


def select_found_rows(
    columns: Columns, table: Table, far_threshold: float | None = None
) -> Columns:
    """Select the found injections of a plain table.

    Parameters
    ----------
    columns, table
        The reference columns, of shape (n,), and the table that they were read from.
    far_threshold
        False-alarm rate threshold in yr^-1; None unless the user set it.

    Returns
    -------
    dict
        `columns`, restricted to the found rows.
    """
    shape = columns["prior"].shape
    for name, values in _read_log_weights(table, shape).items():
        if values.any():
            raise FasttriError(
                f"it has weights in column '{name}', and 'prior' may or may not include them. "
                "Divide 'prior' by the weights if it does not, and drop the column."
            )
    flag_mask = _read_found_mask(table, shape)
    found_mask = np.ones(shape, bool) if flag_mask is None else flag_mask
    if (far_threshold or flag_mask is None) and (is_inverse := find_far_columns(table)):
        threshold, passing = far_threshold or 1.0, np.zeros(shape, bool)
        for name, values in _read_row_columns(table, list(is_inverse), shape).items():
            passing |= values > 1 / threshold if is_inverse[name] else values < threshold
        # The unit is not stored, and rows found by their SNR have no rate: so nothing is dropped.
        if missed_count := np.count_nonzero(found_mask & ~passing):
            raise FasttriError(
                f"{missed_count:,} rows have no false-alarm rate below {threshold:g}/yr in "
                f"{list(is_inverse)}. "
                "Keep only the found rows and drop these columns, or add a column 'found'."
            )
    return (
        columns
        if found_mask.all()
        else {name: values[found_mask] for name, values in columns.items()}
    )


def resample_systematic(weights: np.ndarray, n: int, offset: float = 0.5) -> np.ndarray:
    """Select indices by systematic resampling.

    Parameters
    ----------
    weights
        Non-negative weights of shape (n_rows,); need not be normalised.
    n
        Number of indices.
    offset
        Position within each stratum, in [0, 1).

    Returns
    -------
    ndarray of shape (n,)
        Ascending indices, with multiplicities approximately proportional to `weights`.
    """
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(n) + offset) * (cumulative[-1] / n), side="right")


def find_far_columns(table: Table) -> dict[str, bool]:
    """Map each false-alarm rate column of `table` to whether it holds the inverse rate."""
    matches = {name: _FAR_PATTERN.search(str(name)) for name in table.names}
    return {
        name: bool(match[1]) for name, match in matches.items() if match and "thres" not in name
    }


def _read_found_mask(table: Table, shape: tuple[int, ...] | None = None) -> np.ndarray | None:
    """Return the rows that every detection flag marks as found; None if there is no flag."""
    flags = _read_row_columns(
        table, [name for name in table.names if _FLAG_PATTERN.fullmatch(str(name))], shape
    )
    for name, values in flags.items():
        if not np.isin(values, (0, 1)).all():
            raise FasttriError(
                f"column '{name}' must be 1 or 0 (true or false) in every row; "
                f"got {values[~np.isin(values, (0, 1))][0]:g}."
            )
    masks = [values == ("missed" not in name.lower()) for name, values in flags.items()]
    return np.logical_and.reduce(masks) if masks else None


def _combine_log_weights(log_columns: Columns) -> np.ndarray | None:
    """Return the log weights that all `log_columns` agree on, with a maximum of 0."""
    if not log_columns:
        return None
    if not all(np.isfinite(values.max()) for values in log_columns.values()):
        raise FasttriError(f"all its weights are zero, in the columns {list(log_columns)}.")
    first, *others = (values - values.max() for values in log_columns.values())
    if not all(np.allclose(np.exp(first), np.exp(other), atol=1e-6) for other in others):
        raise FasttriError(f"the weights in the columns {list(log_columns)} disagree. Keep one.")
    return first


def _read_log_weights(table: Table, shape: tuple[int, ...] | None = None) -> Columns:
    standard_names = {name: get_standard_name(name) or "" for name in table.names}
    log_columns = _read_row_columns(
        table,
        [name for name, standard in standard_names.items() if standard.endswith("weights")],
        shape,
    )
    for name, values in log_columns.items():
        if standard_names[name] == "unclear_weights" and np.ptp(values):
            raise FasttriError(
                f"column '{name}' may hold weights of its rows. Name it 'weights' or "
                "'log_weights' (natural logarithms) if so, and otherwise drop it."
            )
        if standard_names[name] != "log_weights":
            with np.errstate(all="ignore"):
                log_columns[name] = np.log(values)
        if not (log_columns[name] < np.inf).all():
            raise FasttriError(
                f"column '{name}' has weights that are negative, infinite or NaN; "
                f"got {values[~(log_columns[name] < np.inf)][0]:g}. "
                "Logarithms belong in a column 'log_weights'."
            )
    return log_columns


def _read_row_columns(table: Table, names: list[str], shape: tuple[int, ...] | None) -> Columns:
    """Read per-row columns, which must all have `shape` or, if it is None, one length."""
    fetched = table.fetch(names) if names else {}
    columns = {name: table.convert_column(fetched[name], name) for name in names}
    # A single number, such as a count of the found rows, is not a per-row column.
    columns = {name: values for name, values in columns.items() if values.ndim}
    for name, values in columns.items():
        if not values.size:
            raise FasttriError("the table has no rows.")
        shape = shape or (values.size,)
        if values.shape != shape:
            raise FasttriError(f"column '{name}' has shape {values.shape}; expected {shape}.")
    return columns
