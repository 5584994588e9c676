"""Jobs of several ranks, with the libraries that `make large-trainers` installs apart."""

import multiprocessing
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import making
import needs

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / "build" / "large-trainers"
# For all of a module's jobs, which in CI share two cores with the builds of the packages.
JOBS_SECONDS = 600


def environment(*folders):
    """That of a process which sees those libraries, the first before the others."""
    if not (INSTALLED / ".installed").exists():
        needs.missing("the libraries that `make large-trainers` installs")
    paths = [*(INSTALLED / it for it in (*folders, "all")), HERE, HERE.parent]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "WANDB_MODE": "disabled",
    }


def run_jobs(module, jobs, scratch, *folders):
    """For each `(ranks, arguments)` in turn, what `module.on_rank` gives or raises on each rank.

    One process makes the slow imports, and the ranks are forked from it.
    """
    (scratch / "jobs").write_bytes(pickle.dumps(jobs))
    code = f"import large_kit, {module}; large_kit.serve({module}.on_rank, {str(scratch)!r})"
    making.python(code, env=environment(*folders), timeout=JOBS_SECONDS)
    return [
        [pickle.loads(Path(scratch, f"{job}-{rank}").read_bytes()) for rank in range(ranks)]
        for job, (ranks, _) in enumerate(jobs)
    ]


def serve(function, scratch):
    for job, (ranks, arguments) in enumerate(pickle.loads(Path(scratch, "jobs").read_bytes())):
        places = [(function, arguments, f"{scratch}/{job}", rank, ranks) for rank in range(ranks)]
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=_as_rank, args=it, daemon=True) for it in places]
        for process in processes:
            process.start()
        for process in processes:
            process.join(60)
            if process.exitcode != 0:
                sys.exit(f"a rank of job {job} ended with {process.exitcode}")


def _as_rank(function, arguments, name, rank, ranks):
    import torch.distributed as dist

    from tokenlane import TokenlaneError, TokenlaneWarning

    warnings.simplefilter("ignore")  # Those of the trainers.
    warnings.simplefilter("error", TokenlaneWarning)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(rank))
    dist.init_process_group("gloo", f"file://{name}.group", rank=rank, world_size=ranks)
    try:
        result = function(**arguments)
    except (TokenlaneError, TokenlaneWarning) as error:
        traceback.print_exc()
        result = error
    Path(f"{name}-{rank}").write_bytes(pickle.dumps(result))
    dist.barrier()
