"""Finding the samples of a mock that lie where its survey has no found injections."""

from collections.abc import Sequence

import numpy as np

from fasttri.data.tables import Event
from fasttri.data.validation import COLUMNS
from fasttri.model.gaps import find_samples_in_empty_cells, list_projections
from fasttri.model.population import Population
from fasttri.model.variables import Columns, select_rows


def find_uncovered_samples(
    model: Population, events: Sequence[Event], injections: Columns
) -> list[np.ndarray]:
    """Find the posterior samples within the model's bounds that the injections do not cover.

    Such a sample is outside the range of `injections` or in an empty histogram cell.

    Parameters
    ----------
    model
        Defines the bounds.
    events
        The mock events.
    injections
        The columns of the found injections.

    Returns
    -------
    list of ndarray of shape (n_samples,)
        A boolean mask per event. It is all True if the event has no sample within the bounds.
    """
    masks = [np.ones(len(event), bool) for event in events]
    # The cells depend on the pooled samples. As in a run's check, each event has equal weight.
    row_count, selected_rows = max(map(len, events)), {}
    for index, event in enumerate(events):
        if len(rows := np.flatnonzero(model.compute_support_mask(event.columns))):
            selected_rows[index] = rows[
                (2 * np.arange(row_count) + 1) * len(rows) // (2 * row_count)
            ]
    if not selected_rows:
        return masks
    names, projections = list_projections(model.get_ranges(), COLUMNS[:-1])
    tables = [select_rows(events[index].columns, rows) for index, rows in selected_rows.items()]
    samples = {
        name: np.concatenate([model.compute_variable(name, table) for table in tables])
        for name in [*names, "mass_2"]
    }
    found = {name: model.compute_variable(name, injections) for name in samples}
    conditions = list(find_samples_in_empty_cells(samples, found, projections).values())
    for name, values in samples.items():
        conditions.append((values < found[name].min()) | (values > found[name].max()))
    is_uncovered = np.any(conditions, axis=0).reshape(-1, row_count)
    for (index, rows), values in zip(selected_rows.items(), is_uncovered, strict=True):
        masks[index][:] = False
        masks[index][rows] = values
    return masks
