"""Progress output: a progress bar on a terminal, and timestamped lines otherwise."""

import math
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fasttri.sampling.sampler import Sampler

_LOG_INTERVAL_SECONDS = 10.0
_REDRAW_INTERVAL_SECONDS = 0.1


class ProgressDisplay:
    """Writes progress to stderr, unless `enabled` is False."""

    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, quiet=not enabled)
        # No refresh thread: forking workers from a multithreaded process is unsafe.
        self._bar = Progress(
            BarColumn(bar_width=15),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=1.0)
        self._last_output_time = -_LOG_INTERVAL_SECONDS
        # The monotonic time and the draw count at the first update after warm-up.
        self._sampling_start: tuple[float, int] | None = None

    def print_line(self, text: str) -> None:
        """Print `text` as one line."""
        self._console.print(text, soft_wrap=True)

    def update(self, sampler: Sampler) -> None:
        """Show the progress of `sampler`."""
        self.show_progress(*self._estimate_progress(sampler))

    def show_progress(self, completed_fraction: float, text: str) -> None:
        """Show `completed_fraction`, in [0, 1], and `text`. The output is rate-limited.

        Parameters
        ----------
        completed_fraction
            Position of the progress bar; unused if the output is not a terminal.
        text
            Single-line status message.
        """
        if self._console.is_terminal:
            self._bar.start()
            if (
                should_redraw := time.monotonic() - self._last_output_time
                >= _REDRAW_INTERVAL_SECONDS
            ):
                self._last_output_time = time.monotonic()
            self._bar.update(
                self._task, completed=completed_fraction, description=text, refresh=should_redraw
            )
        elif time.monotonic() - self._last_output_time >= _LOG_INTERVAL_SECONDS:
            self._last_output_time = time.monotonic()
            self.print_line(f"{time.strftime('%H:%M:%S')} {text}")

    def close(self) -> None:
        """Remove the progress bar."""
        if self._console.is_terminal:
            self._bar.stop()

    def _estimate_progress(self, sampler: Sampler) -> tuple[float, str]:
        """Return the completed fraction and a status line."""
        state, settings = sampler.state, sampler.settings
        if not state.is_warmed_up:
            stage = state.tuning.stage + 1
            return 0.0, f"warm-up, stage {stage} of {max(stage, sampler.profile.min_stage_count)}"
        self._sampling_start = self._sampling_start or (time.monotonic(), state.n_draws)
        text, target_draws = f"{state.n_draws:,} draws", settings.draws
        if sampler.diagnostics and settings.resolved_target_ess:
            (min_ess_name, ess), (_, rhat) = (
                sampler.diagnostics.least_ess,
                sampler.diagnostics.worst_rhat,
            )
            target_ess = settings.resolved_target_ess
            text += f", R-hat {rhat:.3f}, ESS {ess:.0f}/{target_ess} in {min_ess_name}"
            factors = sampler.diagnostics.bayes_factors.values()
            if imprecise_count := sum(
                factor.shortfall(settings.resolved_target_ess) >= 1 for factor in factors
            ):
                text += f", {imprecise_count} of {len(factors)} Bayes factors imprecise"
            run_length_ratio = sampler.diagnostics.shortfall(settings.resolved_target_ess)
            if math.isfinite(run_length_ratio):
                target_draws = int(
                    min(sampler.diagnostics.n_draws * run_length_ratio, settings.max_draws)
                )
        if not target_draws or state.n_draws == self._sampling_start[1]:
            return 0.0, text
        seconds_per_draw = (time.monotonic() - self._sampling_start[0]) / (
            state.n_draws - self._sampling_start[1]
        )
        remaining_time = timedelta(
            seconds=round(seconds_per_draw * max(target_draws - state.n_draws, 0))
        )
        return min(state.n_draws / target_draws, 1.0), f"{text}, about {remaining_time} remaining"
