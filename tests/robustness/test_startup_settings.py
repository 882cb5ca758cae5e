"""The thread count and kernel set at import: environment variables, affinity and cgroup quotas."""

import os
import runpy

import pytest

import fbgemm_py as fb
from fbgemm_py import _cpus, _runtime

from child_process import run_python


@pytest.fixture
def start_with(monkeypatch):
    """Runs the start-up code again, on a machine of 12 CPUs, with just these variables."""

    def start(**variables):
        for name in ("FBGEMM_PY_NUM_THREADS", "FBGEMM_PY_ISA", "OMP_NUM_THREADS"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(_cpus, "usable_cpus", lambda: 12)
        runpy.run_path(_runtime.__file__, run_name="fbgemm_py._runtime_again")
        return fb.get_num_threads()

    return start


@pytest.mark.parametrize("value", ["0", "-1", "1025", "four", "2.5", "4,2", "9" * 30])
def test_a_bad_thread_count_names_the_variable_its_value_and_the_range(start_with, value):
    with pytest.raises(ValueError, match=f"FBGEMM_PY_NUM_THREADS is '?{value}'?, .* 1 to 1024"):
        start_with(FBGEMM_PY_NUM_THREADS=value)


@pytest.mark.parametrize("value", ["sse9", "GENERIC", "0"])
def test_a_bad_kernel_set_names_the_variable_its_value_and_the_choices(start_with, value):
    with pytest.raises(ValueError, match=f"FBGEMM_PY_ISA is '{value}', .*generic"):
        start_with(FBGEMM_PY_ISA=value)


@pytest.mark.parametrize(
    ("value", "threads"),
    [("3", 3), (" 3 ", 3), ("4,2", 4), ("5000", 1024), ("", 12), ("0", 12), ("-2", 12), ("many", 12)],
)
def test_omp_num_threads_is_followed_if_it_can_be_read(start_with, value, threads):
    assert start_with(OMP_NUM_THREADS=value) == threads


def test_our_variable_comes_before_omp_num_threads_unless_it_is_empty(start_with):
    assert start_with(FBGEMM_PY_NUM_THREADS="5", OMP_NUM_THREADS="3") == 5
    assert start_with(FBGEMM_PY_NUM_THREADS="", FBGEMM_PY_ISA="", OMP_NUM_THREADS="3") == 3


def test_import_reads_the_variables():
    code = "import fbgemm_py as fb; print(fb.get_num_threads(), fb.get_isa())"
    assert run_python(code, FBGEMM_PY_NUM_THREADS="7", FBGEMM_PY_ISA="generic").stdout == "7 generic\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="affinity cannot be set here")
def test_the_default_follows_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_python(f"{pin}; import fbgemm_py as fb; print(fb.get_num_threads())").stdout == "1\n"


@pytest.fixture
def fake_proc(tmp_path):
    """Builds a /proc/self and its cgroup files. A mount is (root, folder, type, options)."""

    def build(groups, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, system, options in mounts:
            mount_point = (tmp_path / folder).as_posix().replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {mount_point} rw shared:4 master:2 - {system} cgroup {options}")
        texts = {"proc/cgroup": groups, "proc/mountinfo": "\n".join(lines), **files}
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(text + "\n"))
        return tmp_path / "proc"

    return build


VERSION_2 = [("/", "sys", "cgroup2", "rw,nsdelegate")]


@pytest.mark.parametrize(
    ("cpu_max", "limit"),
    [
        ("200000 100000", 2),
        ("150000 100000", 2),
        ("1000 100000", 1),
        ("150000 50000", 3),
        ("max 100000", None),
        ("100000 0", None),
        ("", None),
    ],
)
def test_a_version_2_quota_is_rounded_up(fake_proc, cpu_max, limit):
    assert _cpus.cgroup_cpu_limit(fake_proc("0::/", VERSION_2, {"sys/cpu.max": cpu_max})) == limit


def test_the_tightest_ancestor_decides(fake_proc):
    files = {
        "sys/pods/cpu.max": "800000 100000",
        "sys/pods/pod/cpu.max": "300000 100000",
        "sys/pods/pod/app/cpu.max": "max 100000",
        "sys/pods/other/cpu.max": "100000 100000",
    }
    assert _cpus.cgroup_cpu_limit(fake_proc("0::/pods/pod/app/no_controller", VERSION_2, files)) == 3


@pytest.mark.parametrize(("quota", "limit"), [("250000", 3), ("-1", None)])
@pytest.mark.parametrize(("root", "folder"), [("/", "cpu/docker/c1"), ("/docker/c1", "cpu")])
def test_a_version_1_quota_is_found_on_a_host_and_in_a_container(fake_proc, root, folder, quota, limit):
    groups = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/c1\n3:cpuacct:/elsewhere\n1:name=systemd:/\n0::/"
    mounts = [("/", "cpuset", "cgroup", "rw,cpuset"), (root, "cpu", "cgroup", "rw,cpu,cpuacct"), *VERSION_2]
    files = {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}
    assert _cpus.cgroup_cpu_limit(fake_proc(groups, mounts, files)) == limit


@pytest.mark.parametrize("name", ["two words", "a - b", "no\u00a0break", "line\u2028separator"], ids=ascii)
def test_names_may_hold_any_kind_of_space(fake_proc, name):
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        pytest.skip("file names cannot hold this character in this locale")
    files = {f"{name}/{name}/cpu.max": "200000 100000"}
    assert _cpus.cgroup_cpu_limit(fake_proc(f"0::/{name}", [("/", name, "cgroup2", "rw")], files)) == 2


def test_the_quota_of_a_namespace_that_the_process_has_left_does_not_apply(fake_proc):
    assert _cpus.cgroup_cpu_limit(fake_proc("0::/../other", VERSION_2, {"sys/cpu.max": "1 1"})) is None


def test_a_missing_or_garbled_proc_means_no_limit(fake_proc, tmp_path):
    assert _cpus.cgroup_cpu_limit(tmp_path / "absent") is None
    assert _cpus.cgroup_cpu_limit(fake_proc("garbled", VERSION_2, {"sys/cpu.max": "1 1"})) is None


@pytest.mark.parametrize(("quota", "cpus"), [(3, 3), (64, 8), (None, 8)])
def test_the_default_is_the_smaller_of_quota_and_affinity(monkeypatch, quota, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(_cpus, "cgroup_cpu_limit", lambda: quota)
    assert _cpus.usable_cpus() == cpus
