from fnmatch import fnmatchcase

import numpy as np
import pytest

import fbgemm_py as fb

# The tests that ci/arm.sh runs under QEMU, where kernels are a hundred times slower and Python cannot start
# another Python. The patterns match a test's name with its parameters.
EMULATED = {
    "test_cast.py": ["*"],
    "test_codes.py": ["*"],
    "test_products.py": ["test_every_decoder*"],
    "test_same_bits.py": ["*"],
}


def pytest_itemcollected(item):
    if any(fnmatchcase(item.name, pattern) for pattern in EMULATED.get(item.path.name, [])):
        item.add_marker(pytest.mark.emulated)


def pytest_report_header():
    return f"kernel sets: {', '.join(fb.available_isas())}"


@pytest.fixture(autouse=True)
def restore_settings():
    isa, threads = fb.get_isa(), fb.get_num_threads()
    yield
    fb.set_isa(isa)
    fb.set_num_threads(threads)


@pytest.fixture(params=fb.available_isas())
def isa(request, restore_settings):
    """Runs the test once on each kernel set that this CPU has."""
    fb.set_isa(request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
