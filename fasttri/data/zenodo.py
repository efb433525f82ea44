"""List and download the files of Zenodo records, through its REST API."""

import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter, Retry

import fasttri
from fasttri.errors import FasttriError

ZENODO_URL = "https://zenodo.org"
_TIMEOUT = 60.0  # seconds
_CHUNK_SIZE = 2**16
#: A download fails after this many consecutive attempts without progress.
_MAX_ATTEMPTS = 6
#: Base delay of the exponential backoff, in seconds.
_BACKOFF = 2.0


class RemoteFile(NamedTuple):
    """A file in a Zenodo record."""

    record: int
    name: str
    size: int  # bytes
    md5: str


class RateLimitRetry(Retry):
    def get_retry_after(self, response: Any) -> float | None:
        """Return the retry delay in seconds; Zenodo sends a Unix time in X-RateLimit-Reset."""
        reset_time = response.headers.get("X-RateLimit-Reset", "")
        if (delay := super().get_retry_after(response)) is None and reset_time.isdigit():
            return (
                min(max(int(reset_time) + 1 - time.time(), 0), 3600)
                if response.status == 429
                else None
            )
        return delay


def compute_md5(path: Path) -> str:
    """Return the hexadecimal MD5 checksum of the file at `path`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class Zenodo:
    """Client for the Zenodo REST API at the base URL `server`."""

    def __init__(self, server: str = ZENODO_URL) -> None:
        self._records_url, self._session = f"{server.rstrip('/')}/api/records", requests.Session()
        # Zenodo has answered the default User-Agent of requests with 403 and 429.
        self._session.headers["User-Agent"] = f"fasttri/{fasttri.__version__}"
        retry = RateLimitRetry(
            _MAX_ATTEMPTS, backoff_factor=_BACKOFF, status_forcelist=(429, 500, 502, 503, 504)
        )
        self._session.mount(server, HTTPAdapter(max_retries=retry))

    def list_files(self, record: int, pattern: str) -> list[RemoteFile]:
        """List the files of `record` whose names match the regex `pattern`.

        Names that would allow path traversal are omitted.

        Parameters
        ----------
        record
            Zenodo record ID.
        pattern
            Regular expression that must match the whole file name.

        Returns
        -------
        list of RemoteFile
            The name, size in bytes and MD5 checksum of each match.
        """
        try:
            response = self._session.get(f"{self._records_url}/{record}", timeout=_TIMEOUT)
            response.raise_for_status()
            return [
                RemoteFile(record, name, int(entry["size"]), entry["checksum"].removeprefix("md5:"))
                for entry in response.json()["files"]
                if re.fullmatch(pattern, name := entry["key"]) and re.fullmatch(r"\w[\w.+-]*", name)
            ]
        except (requests.RequestException, KeyError, TypeError, ValueError) as error:
            raise FasttriError(f"Could not list Zenodo's record {record}: {error}") from None

    def download(self, file: RemoteFile, path: Path, report: Callable[[int], None]) -> None:
        """Download a file, resuming a partial download, and verify its checksum.

        Parameters
        ----------
        file, path
            The remote file and its local destination.
        report
            Progress callback, called with the number of bytes at `path`.
        """
        path.touch()
        max_size = failure_count = 0
        while path.stat().st_size < file.size:
            try:
                self._download_remainder(file, path, report)
                cause = "the response was incomplete"
            except requests.HTTPError as error:
                raise FasttriError(f"Could not download {file.name}: {error}") from None
            except requests.RequestException as error:
                cause = str(error)
            failure_count = 0 if path.stat().st_size > max_size else failure_count + 1
            if failure_count == _MAX_ATTEMPTS:
                raise FasttriError(
                    f"Could not download {file.name}: {cause}. Run this again to resume."
                )
            max_size = max(max_size, path.stat().st_size)
            time.sleep(_BACKOFF * (2**failure_count - 1))
        if compute_md5(path) != file.md5:
            path.unlink()
            raise FasttriError(
                f"{file.name} arrived with a wrong checksum. Run this again to retry."
            )

    def _download_remainder(
        self, file: RemoteFile, path: Path, report: Callable[[int], None]
    ) -> None:
        url = f"{self._records_url}/{file.record}/files/{quote(file.name)}/content"
        headers = {"Range": f"bytes={path.stat().st_size}-", "Accept-Encoding": "identity"}
        with self._session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
            response.raise_for_status()
            # A server may ignore the Range header and send the entire file.
            with path.open("ab" if response.status_code == 206 else "wb") as stream:
                for chunk in response.iter_content(_CHUNK_SIZE):
                    stream.write(chunk)
                    report(stream.tell())
                    if stream.tell() > file.size:
                        break
