"""threadpoolctl and Dask."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fbgemm_py as fb

from optional import require


@pytest.mark.parametrize("options", [{}, {"user_api": "blas"}])
def test_threadpool_limits_sets_and_restores_our_threads(options):
    threadpoolctl = require("threadpoolctl")
    fb.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1, **options):
        assert fb.get_num_threads() == 1
    assert fb.get_num_threads() == 3
    (ours,) = [
        library for library in threadpoolctl.threadpool_info() if library["internal_api"] == "fbgemm_py"
    ]
    assert (ours["num_threads"], ours["version"]) == (3, fb.__version__)


def test_threadpoolctl_is_optional():
    script = "import sys; sys.modules['threadpoolctl'] = None; import fbgemm_py as f; print(f.pack([[1]]))"
    assert "(1, 1)" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_product_has_the_bits_of_one_call_and_sends_the_matrix_once():
    da, distributed = require("dask.array"), require("distributed")
    multiply = runpy.run_path(Path(__file__).parents[1] / "examples" / "dask_matmul.py")["multiply"]
    random = np.random.default_rng(0)
    rows = random.standard_normal((203, 300), np.float32)
    weight = fb.pack(random.standard_normal((300, 70)), "float8_e4m3fn", block=(128, 32))

    def matrices_held(dask_worker):
        return sum(type(value).__name__ == "PackedMatrix" for value in dask_worker.data.values())

    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        product = multiply(client, da.from_array(rows, chunks=(17, 100)), weight)
        assert list(client.run(matrices_held).values()) == [1, 1]
        assert weight.codes().tobytes() not in distributed.protocol.pickle.dumps(product.dask)
        assert product.shape == (203, 70)
        assert product.compute().tobytes() == fb.packed_gemm(rows, weight).tobytes()
