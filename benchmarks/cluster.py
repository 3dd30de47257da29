"""Trials finished by two one-core Dask workers, against `--jobs 2`, in alternating pairs.

Dask looks outwards to find its own address, so run it in a network namespace:
unshare -rn sh -c 'ip link set lo up && python benchmarks/cluster.py'
"""

import argparse
import statistics

import distributed
from common import WAREHOUSE, print_table, run

TASKS = {"CartPole-v1": "200k", f"{WAREHOUSE}/warehouse.py:Warehouse": "50k"}


def row(env: str, steps: str, budget: str) -> list[object]:
    def trials(*where: object) -> int:
        result = run("fit", env, "--no-tune", "--algo", "ppo", "--trial-steps", steps, "--budget", budget, *where)
        return int(result["trials"] - result["failed_trials"])

    def on_dask() -> int:
        # Started anew each time, since even an idle cluster would slow the local run.
        with distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            return trials("--cluster", cluster.scheduler_address)

    pairs = [(trials("--jobs", 2), on_dask()) for _ in range(3)]
    ratio = statistics.median(on_cluster / local for local, on_cluster in pairs)
    return [env.rpartition(":")[2], steps, *zip(*pairs, strict=True), f"{ratio:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="1m")
    budget = parser.parse_args().budget
    rows = (row(env, steps, budget) for env, steps in TASKS.items())
    print_table(["Task", "Steps a trial", "`--jobs 2`", "Dask", "Median share"], rows)


if __name__ == "__main__":
    main()
