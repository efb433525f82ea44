"""`fasttri fetch` against a local stand-in for Zenodo."""

import hashlib
import json
import re
import resource
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fasttri import Config, FasttriError
from fasttri.commands.check import check_config
from fasttri.commands.fetching import fetch_catalog
from fasttri.data import zenodo
from fasttri.data.load import load_catalog
from fasttri.data.names import EVENT_LISTS, get_observing_run
from fasttri.data.releases import RELEASES
from tests.data import releases

O3, O4A, O4B, LATE = "GW191103_012549", "GW231026_130704", "GW240413_022019", "GW240925_005809"
SPIN_TAYLOR = "C00:IMRPhenomXPHM-SpinTaylor"
#: Each event's record, file name and labels, the expected one last.
EVENTS = {
    O3: (8177023, releases.format_o3_name(O3), ["C01:IMRPhenomXPHM", "C01:Mixed"]),
    O4A: (20275769, releases.format_o4_name(O4A).replace("4p0", "4p1"), [SPIN_TAYLOR, "C00:Mixed"]),
    O4B: (
        20348005,
        releases.format_o4_name(O4B).replace("4p0", "5p0"),
        ["C00:SEOBNRv5PHM", SPIN_TAYLOR],
    ),
    LATE: (
        20348006,
        releases.format_o4_name(LATE).replace("4p0", "5p0"),
        ["C01:SEOBNRv5PHM", "C01:Mixed"],
    ),
}
RELEASE = RELEASES["gwtc5"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zenodo")
    files = {record: {} for record in RELEASE.event_records}
    for event, (record, name, labels) in EVENTS.items():
        analyses = {labels[0]: releases.draw_rows(50), labels[1]: releases.create_event_rows(event)}
        path = releases.write_pesummary(directory / name, analyses, padding=100)
        files[record][name] = path.read_bytes()
    for name in (
        releases.format_o3_name(O3, "nocosmo"),
        f"IGWN-GWTC3p0-/../../{releases.format_o3_name(O3)}",
    ):
        files[8177023][name] = b"not wanted"
    rows = releases.draw_rows(6000) | {"prior": np.full(6000, 0.01)}
    columns = releases.create_injection_columns("B", rows, np.arange(6000) % 4 > 0, np.ones(6000))
    columns["o4b_mbta_far"] = np.full(6000, np.inf)
    path = releases.write_injections(
        directory / "found", "B", columns, RELEASE.total_generated, padding=40
    )
    return files | {RELEASE.injection_record: {RELEASE.injections: path.read_bytes()}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        record, name = re.fullmatch(
            r"/api/records/(\d+)(?:/files/(.*)/content)?", self.path
        ).groups()
        if not self.headers.get("User-Agent", "").startswith("fasttri/"):
            return self.send_error(403)
        files = self.server.records[int(record)]
        failure = self.server.faults.pop(0) if name and self.server.faults else None
        start = 0 if failure == "no ranges" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        listing = [
            {"key": key, "size": len(data), "checksum": f"md5:{hashlib.md5(data).hexdigest()}"}
            for key, data in files.items()
        ]
        body = files[name][start:] if name else json.dumps({"files": listing}).encode()
        body = b"" if failure == 429 else body[::-1] if failure == "garbled" else body
        self.server.log += [(name, start, time.time())] * bool(name)
        self.send_response(429 if failure == 429 else 206 if start else 200)
        self.send_header("X-RateLimit-Reset", int(time.time()) + 1)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 3] if failure == "cut" else body)


@pytest.fixture
def server(records, monkeypatch):
    monkeypatch.setitem(EVENT_LISTS, "gwtc5", list(EVENTS))
    monkeypatch.setattr(zenodo, "_BACKOFF", 0.0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server_instance:
        server_instance.records, server_instance.faults, server_instance.log = records, [], []
        address = f"http://127.0.0.1:{server_instance.server_port}"
        server_instance.fetch = lambda directory, whole=False: fetch_catalog(
            "GWTC-5.0", directory, whole, address
        )
        threading.Thread(target=server_instance.serve_forever, args=(0.01,)).start()
        yield server_instance
        server_instance.shutdown()


def get_directory_size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def test_the_list_has_the_published_counts():
    runs = [get_observing_run(name) for name in set(EVENT_LISTS["gwtc5"])]
    assert (len(runs), runs.count("O4a"), runs.count("O4b")) == (259, 86, 104)


def test_extracts_are_small_and_read_as_the_whole_files_do(server, tmp_path, capsys):
    small, whole = (
        load_catalog(Config.load(server.fetch(tmp_path / str(keep), keep)).data) for keep in (0, 1)
    )
    assert (
        small.digests() == whole.digests()
        and get_directory_size(tmp_path / "0") < get_directory_size(tmp_path / "1") / 3
    )
    assert {e.name: e.label for e in small.events} == {n: e[2][1] for n, e in EVENTS.items()}
    for event in small.events:
        releases.assert_same_rows(event.columns, releases.create_event_rows(event.name), rtol=1e-6)
    assert "O4b" in small.injections.runs and len(server.log) == 10
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]
    check_config(tmp_path / "0" / "run.toml")
    printed = capsys.readouterr().out
    assert (
        "Downloading 5 files" in printed
        and "1,578,148 found injections in this file, not 4,500" in printed
    )


def test_cut_connections_and_rate_limits_are_survived(server, tmp_path):
    server.faults += ["cut", "cut", 429, "no ranges"]
    server.fetch(tmp_path)
    _, starts, times = zip(*server.log[:4], strict=True)
    assert 0 == starts[0] < starts[1] < starts[2] and times[3] - times[2] > 0.9
    assert len(load_catalog(Config.load(tmp_path / "run.toml").data).injections) == 4500


def test_a_wrong_checksum_is_rejected_and_the_rest_is_kept(server, tmp_path):
    server.faults += [None, None, "garbled"]
    with pytest.raises(FasttriError, match=f"{O4A}.*wrong checksum"):
        server.fetch(tmp_path)
    config = server.fetch(tmp_path)
    config.write_text(edited := config.read_text() + "[sampler]\nseed = 5\n")
    server.fetch(tmp_path)
    assert len(server.log) == 6 and config.read_text() == edited


def test_a_full_disk_is_named_and_the_download_resumes(server, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(FasttriError, match="Could not write"):
            server.fetch(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    server.fetch(tmp_path)
    assert server.log[1][:2] == (RELEASE.injections, 2**20)


@pytest.mark.parametrize("size_limit", [100, 5_000, 300_000])
def test_full_disk_during_extraction_keeps_the_download(size_limit, server, records, tmp_path):
    download = tmp_path / f".{RELEASE.injections}.download"
    download.write_bytes(contents := records[RELEASE.injection_record][RELEASE.injections])
    # A subprocess, since a write error can make HDF5 segfault.
    script = f"""
import resource, sys
from pathlib import Path
from fasttri import FasttriError
from fasttri.commands import fetching
fetching.EVENT_LISTS["gwtc5"] = []
resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))
try:
    fetching.fetch_catalog("gwtc5", Path(sys.argv[1]), server="http://127.0.0.1:{server.server_port}")
except FasttriError as error:
    sys.exit(str(error))
"""
    command = [sys.executable, "-c", script, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert re.fullmatch(r"Could not write .*: File too large\.\n", process.stderr)
    assert download.read_bytes() == contents and not (tmp_path / RELEASE.injections).exists()
    server.fetch(tmp_path)
    assert RELEASE.injections not in [name for name, *_ in server.log]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "# Project notes\n" + text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.partition("\n")[2],
        lambda text: '[data]\nevents = "prepared.h5"\n',
    ],
)
def test_edited_config_is_kept(edit, server, tmp_path):
    config = server.fetch(tmp_path / "first")
    config.write_bytes(contents := edit(config.read_text()).encode())
    assert server.fetch(config.parent).read_bytes() == contents
    if RELEASE.injections.encode() in contents:  # as in a fresh clone that tracks the config
        (tmp_path / "run.toml").write_bytes(contents)
        assert Config.load(server.fetch(tmp_path)).data.include == ("gwtc5",)
        assert (tmp_path / "run.toml").read_bytes() == contents


def test_config_of_another_catalogue_raises(server, tmp_path):
    server.fetch(tmp_path)
    with pytest.raises(FasttriError, match="not a config of gwtc3"):
        fetch_catalog("gwtc3", tmp_path, server=f"http://127.0.0.1:{server.server_port}")


@pytest.mark.parametrize("name", ["run.toml", EVENTS[O3][1]])
def test_a_users_files_are_not_modified(server, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FasttriError, match=name):
        server.fetch(tmp_path)
    assert (tmp_path / name).read_text() == "mine" and not server.log


def test_a_missing_event_is_named_before_any_download(server, tmp_path):
    EVENT_LISTS["gwtc5"].append("GW250119_190238")
    with pytest.raises(FasttriError, match="no file for GW250119_190238"):
        server.fetch(tmp_path)
    assert not server.log
