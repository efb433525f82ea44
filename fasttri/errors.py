"""The exception type for user-facing errors."""

from collections.abc import Iterable
from difflib import get_close_matches


class FasttriError(ValueError):
    """An error in the input or the environment. Commands print it without a traceback."""


def suggest_name(word: str, known: Iterable[str]) -> str:
    """Return a hint with the entry of `known` closest to `word`, or else with all entries.

    Parameters
    ----------
    word
        The unrecognised name.
    known
        The valid names.

    Returns
    -------
    str
        One sentence for an error message.
    """
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
