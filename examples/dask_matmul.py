"""Multiply a Dask array by a packed matrix that is sent to each worker once."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import fbgemm_py as fb


def multiply(client: Client, rows: da.Array, weight: fb.PackedMatrix) -> da.Array:
    """Return `rows @ weight`, with the same bits as one call: a row never depends on its batch."""
    client.amm.stop()  # for the whole cluster; it would drop all idle copies of the matrix but one
    remote_weight = client.scatter(weight, broadcast=True, hash=False)
    rows = rows.rechunk({1: -1})  # each task needs whole rows
    return rows.map_blocks(
        fb.packed_gemm,
        remote_weight,
        threads=1,  # Dask already runs one task per core
        chunks=(rows.chunks[0], (weight.shape[1],)),
        meta=np.empty((0, 0), np.float32),
    )


if __name__ == "__main__":
    weight = fb.pack(np.random.default_rng(0).standard_normal((512, 256)), "float8_e4m3fn")
    rows = da.random.default_rng(1).standard_normal((100_000, 512), dtype=np.float32, chunks=(10_000, 512))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        product = multiply(client, rows, weight)
        print(f"{product.shape} product, standard deviation {product.std().compute():.2f}")
