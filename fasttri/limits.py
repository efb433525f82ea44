"""Size limits, all well above practical use. docs/cluster.md lists them."""

from fasttri.errors import FasttriError

LIMITS = {
    "events": 100_000,
    "samples": 1_000_000_000,
    "injections": 1_000_000_000,
    "nodes": 2_000,
    "axes": 5,
    "axes of one mesh": 4,
    "chains": 10_000,
    "temperatures": 64,
    "binaries": 100_000_000,
    "mocks": 100_000,
    "grid values": 1_000_000_000,
}


def check_limit(quantity: str, count: int, where: str = "") -> None:
    """Raise if `count` exceeds `LIMITS[quantity]`; `where` names the file or key.

    Parameters
    ----------
    quantity
        A key of `LIMITS`.
    count
        The value to check.
    where
        The prefix of the error message.
    """
    if count > LIMITS[quantity]:
        prefix = f"{where}: " if where else ""
        raise FasttriError(
            f"{prefix}{count:,} {quantity} exceed the limit of {LIMITS[quantity]:,}."
        )
