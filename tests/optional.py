"""Things that a test may need and a plain checkout lacks."""

import importlib
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def require(module):
    """Import `module`, or skip; but where every dependency should be present, as in CI, fail."""
    if os.environ.get("FBGEMM_TESTS_REQUIRE_ALL"):
        return importlib.import_module(module)
    return pytest.importorskip(module)


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the checkout")
    return SHARED / name
