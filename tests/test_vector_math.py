"""The vector functions of compiled factors agree with NumPy and SciPy to rounding."""

import numba
import numpy as np
import pytest

from fasttri.kernels.expression import get_ufunc
from fasttri.kernels.simd import intrinsic, load, store, width
from fasttri.kernels.vector_math import VectorEmitter, prepare_operation

NAMES = ("exp", "expm1", "log", "log1p", "erf", "erfc", "tanh", "ndtr", "expit", "sin", "i0e")


@intrinsic
def apply_functions(_, vector_type):
    def emit(context, builder, signature, args):
        emitter = VectorEmitter(builder, vector_type.dtype.bitwidth, vector_type.count)
        results = [emitter.emit(name, args[0]) for name in NAMES]
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.UniTuple(vector_type, len(NAMES))(vector_type), emit


@numba.njit
def fill_results(values, results):
    for start in range(0, len(values), width(values)):
        for index, result in enumerate(apply_functions(load(values, (start,)))):
            store(results, (index, start), result)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_functions_are_accurate_to_rounding(dtype, rng):
    limits = np.finfo(dtype)
    log_max = np.log(float(limits.max))
    special_values = [
        0,
        1,
        np.inf,
        np.nan,
        limits.max,
        limits.tiny,
        limits.tiny / 8,
        log_max - 0.01,
    ]
    magnitudes = [
        special_values,
        np.exp(rng.uniform(-log_max, log_max, 4096)),
        rng.uniform(0, 1.1 * log_max, 4096),
        rng.uniform(0, 6, 16384),
    ]
    values = np.outer([1, -1], np.concatenate(magnitudes)).ravel().astype(dtype)
    results = np.empty((len(NAMES), len(values)), dtype)
    for name in NAMES:
        prepare_operation(name, 1)
    fill_results(values, results)
    for name, actual in zip(NAMES, results, strict=True):
        with np.errstate(all="ignore"):
            expected = get_ufunc(name)(values.astype(float)).astype(dtype)
        # The condition number of a Gaussian tail is 2 x².
        condition = np.fmin(np.abs(values), 40) ** 2 * (name in ("erfc", "ndtr"))
        tolerance = (8 + 2 * condition) * limits.eps
        is_close = np.isclose(actual, expected, tolerance, 4 * limits.tiny, equal_nan=True)
        assert is_close.all(), (name, values[~is_close], actual[~is_close], expected[~is_close])
