"""Objects that look like arrays or integers, but have no value to give."""

import numpy as np
import pytest

import fbgemm_py as fb

from optional import require


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_whose_storage_was_freed_is_refused(dtype):
    torch = require("torch")
    weight = torch.ones((64, 64), dtype=getattr(torch, dtype))
    view = weight[32:]
    weight.untyped_storage().resize_(0)
    for tensor in (weight, view):
        with pytest.raises(ValueError, match="b is a tensor whose storage has been freed"):
            fb.pack(tensor)
    assert fb.pack(torch.ones((0, 3))).shape == (0, 3)


def test_a_list_of_tensors_that_numpy_cannot_read_is_a_type_error():
    rows = [require("torch").ones(2, requires_grad=True)]
    with pytest.raises(TypeError, match="b cannot be read as an array"):
        fb.pack(rows)


def test_a_deleted_jax_array_is_refused():
    x = require("jax.numpy").ones(2)
    x.delete()
    with pytest.raises(ValueError, match="x is a JAX array that was deleted"):
        fb.cast(x, "float16")


@pytest.mark.parametrize("threads", [np.array(1.5), np.array([1, 2])], ids=repr)
def test_an_array_that_is_no_integer_is_no_thread_count(threads):
    with pytest.raises(TypeError, match=r"threads is array\(.*must be an integer"):
        fb.packed_gemm([1.0], fb.pack([[1.0]]), threads=threads)
