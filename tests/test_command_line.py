import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fbgemm_py as fb


def python(*args, **options):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)


def test_info():
    output = python("-m", "fbgemm_py", "info", check=True).stdout
    assert fb.__version__ in output
    assert ", ".join(fb.available_isas()) in output


def test_bench_reports_each_shape_and_type():
    arguments = ["bench", "--shape", "2x30x40", "--dtype", "float16", "--dtype", "float8_e5m2", "--json"]
    rows = json.loads(python("-m", "fbgemm_py", *arguments, check=True).stdout)["results"]
    assert [(row["shape"], row["dtype"]) for row in rows] == [
        ("2x30x40", "float16"),
        ("2x30x40", "float8_e5m2"),
    ]
    assert all(row["speedup"] == pytest.approx(row["numpy_us"] / row["packed_us"]) for row in rows)


@pytest.mark.parametrize("option", [("--shape", "2x3"), ("--dtype", "int4"), ("--threads", "0")], ids=str)
def test_a_bad_option_is_one_line_that_names_it(option):
    result = python("-m", "fbgemm_py", "bench", *option)
    assert result.returncode != 0
    [line] = result.stderr.splitlines()
    assert option[0] in line


def test_an_unbuilt_checkout_says_what_to_run(tmp_path):
    shutil.copytree(
        Path(fb.__file__).parent, tmp_path / "fbgemm_py", ignore=shutil.ignore_patterns("*.so", "*.pyd")
    )
    assert "pip install -e ." in python("-S", "-c", "import fbgemm_py", cwd=tmp_path).stderr
