"""The cgroup's bookkeeping, on plain files. Under a delegated cgroup, test_limits runs the rest."""

from mantlet.sandbox.supervise import cgroup
from tests.helpers import write


def test_each_refusal_is_reported_once(tmp_path):
    group = cgroup.Cgroup(str(tmp_path))
    write(tmp_path, {"memory.events": "max 7\noom 1\noom_kill 0\n", "pids.events": "max 0\n"})
    assert group.new_events() == []
    write(tmp_path, {"memory.events": "max 9\noom 2\noom_kill 1\n", "pids.events": "max 3\n"})
    assert group.new_events() == ["memory", "pids"]
    assert group.new_events() == []


def test_a_cgroup_that_was_not_delegated_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroup, "MOUNT", str(tmp_path))
    own = tmp_path / cgroup._read("/proc/self", "cgroup").rpartition("0::/")[2].strip()
    write(own, {"cgroup.controllers": "memory pids\n", "cgroup.procs": ""})
    assert cgroup.Cgroup.around(1234, tasks=10, memory=1 << 20) is None
    assert sorted(path.name for path in own.iterdir() if path.name != "home") == [
        "cgroup.controllers",
        "cgroup.procs",
    ]
