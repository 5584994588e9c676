"""Where a cluster hides root's processes, or a container all others. /proc is a stand-in."""

import pytest

from tokenlane._config import ranks

SCRIPT = "/var/spool/slurmd/job00007/slurm_script"


@pytest.fixture
def ranks_under(tmp_path, monkeypatch):
    monkeypatch.setattr(ranks, "_PROC", tmp_path)
    for name, value in {"STEP_ID": 0, "STEP_NUM_TASKS": 4, "PROCID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))

    def found(cgroup, *ancestors):
        for number, command in enumerate([["python", "train.py"], *ancestors]):
            folder = tmp_path / (str(number) if number else "self")
            folder.mkdir()
            (folder / "cmdline").write_text("\0".join([*command, ""]))
            (folder / "stat").write_text(f"{number} (an odd) name) S {number + 1} 1 1")
        (tmp_path / "self/cgroup").write_text(f"0::{cgroup}\n")
        return ranks.find_ranks(None, None)

    return found


def test_the_control_group_tells_a_batch_script(ranks_under):
    assert ranks_under("/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0") == (0, 1)


def test_the_scripts_own_process_tells_a_batch_script(ranks_under):
    assert ranks_under("/", ["make"], ["/bin/bash", SCRIPT]) == (0, 1)


@pytest.mark.parametrize("cgroup", ["/", "/system.slice/slurmstepd.scope/job_7/step_0/user/task_0"])
def test_with_no_sign_the_variables_are_trusted(ranks_under, cgroup):
    assert ranks_under(cgroup, ["bash", "task.sh"]) == (0, 4)


def test_threads_keep_to_the_tasks_cpus_where_it_is_not_bound(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(128)))
    monkeypatch.setattr("tokenlane._config.ranks._GROUPS", tmp_path)  # Hides any CPU quota.
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert ranks.default_threads() == 3
