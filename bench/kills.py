"""Kill a run at 30 random times, and check that its draws equal an uninterrupted run's.

python -m bench.kills
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import fasttri
from bench.surveys import write_mock_config
from tests.commands import assert_same_draws, kill_at_random

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, survey = Path(temporary_directory), fasttri.simulate(None, 25, 1000, 50_000)
        config = write_mock_config(directory, survey, "sampler.chains = 4\nsampler.draws = 1200")
        fasttri.run(config, directory / "uninterrupted", progress=False)
        kill_phases = kill_at_random(config, directory / "killed", 30, np.random.default_rng(1))
        assert_same_draws(directory / "killed", directory / "uninterrupted")
    print(f"Identical draws after {len(kill_phases)} kills: {dict(Counter(kill_phases))}")
