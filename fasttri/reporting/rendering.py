"""Render a report's figures, some in forked processes concurrently with the caller."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from pathlib import Path
from typing import Self

from fasttri.results.figures.layout import FigureBuilder, render_figure_files
from fasttri.sampling.execution.pools import (
    can_fork,
    create_process_pool,
    default_workers,
    get_worker_object,
)

Files = dict[Path, tuple[str, bytes]]


def _render_in_worker(name: str) -> Files:
    return get_worker_object().render_figure(name)


class FigureRenderer:
    """Renders the figures of `builder` as files in `output_directory`, for `write_files`."""

    def __init__(self, builder: FigureBuilder, output_directory: Path) -> None:
        self._builder, self._output_directory = builder, output_directory
        self._pool: Executor | None = None
        self._futures: dict[str, Future[Files]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def render_figure(self, name: str) -> Files:
        """Return the files of the figure `name`; empty if it does not apply to the run."""
        figure = getattr(self._builder, name)()
        return render_figure_files(figure, self._output_directory, name) if figure else {}

    def start(self, names: Sequence[str]) -> None:
        """Submit `names` to a process pool. Forked workers inherit the results and rcParams."""
        worker_count = min(default_workers() - 1, len(names))
        if worker_count and can_fork():
            self._pool = create_process_pool(worker_count, self, "fork")
            self._futures = {name: self._pool.submit(_render_in_worker, name) for name in names}

    def collect_files(self, names: Sequence[str]) -> Files:
        """Return the files of all `names`, rendering in this process those not submitted."""
        files: Files = {}
        for name in sorted(names, key=self._futures.__contains__):
            try:
                files |= (
                    self._futures[name].result()
                    if name in self._futures
                    else self.render_figure(name)
                )
            except BrokenExecutor:
                files |= self.render_figure(name)
        return files
