"""Context managers that add a location to errors and collect errors for a single report."""

from collections.abc import Iterator
from contextlib import contextmanager

from fasttri.errors import FasttriError


@contextmanager
def prefix_errors(*locations: object) -> Iterator[None]:
    """Prefix a `FasttriError` raised in the block with `locations`, such as a file or event."""
    try:
        yield
    except FasttriError as error:
        prefix = ", ".join(str(location) for location in locations if location)
        if str(error).startswith(prefix):
            raise
        raise FasttriError(f"{prefix}: {error}") from None


@contextmanager
def collect_errors(errors: list[str]) -> Iterator[None]:
    """Suppress a `FasttriError` raised in the block and append its message to `errors`."""
    try:
        yield
    except FasttriError as error:
        errors.append(str(error))
