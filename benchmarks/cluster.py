"""Trials finished by two one-core Dask workers, against `--jobs 2`, in alternating pairs.

Dask looks outwards to find its own address, so run it in a network namespace:
unshare -rn sh -c 'ip link set lo up && python benchmarks/cluster.py'
"""

import statistics

import distributed
from common import WAREHOUSE, print_table, run

TASKS = {"CartPole-v1": "200k", f"{WAREHOUSE}/warehouse.py:Warehouse": "50k"}


def main() -> None:
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:

        def row(env: str, steps: str) -> list[object]:
            def trials(*where: object) -> int:
                result = run(
                    "fit", env, "--no-tune", "--algo", "ppo", "--trial-steps", steps, "--budget", "20s", *where
                )
                return int(result["trials"] - result["failed_trials"])

            pairs = [(trials("--jobs", 2), trials("--cluster", cluster.scheduler_address)) for _ in range(3)]
            ratio = statistics.median(on_cluster / local for local, on_cluster in pairs)
            return [env.rpartition(":")[2], steps, *zip(*pairs, strict=True), f"{ratio:.0%}"]

        print_table(["Task", "Steps a trial", "`--jobs 2`", "Dask", "Median share"], map(row, TASKS, TASKS.values()))


if __name__ == "__main__":
    main()
