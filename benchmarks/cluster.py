"""Rounds on a cluster: a worker killed at a random moment, and the cost of 2 to 1,000 machines.

python benchmarks/cluster.py [kills] [machines]
"""

import sys
import threading
import time
from dataclasses import replace

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from dlsrank.cluster.factory import open_cluster
from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.datasets.table import Table
from dlsrank.training.fit import fit_model, ranking_problem
from dlsrank.training.methods.dlsrank import solve_exact
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.nystrom import solve_nystrom
from dlsrank.training.settings import Settings
from harness import print_table

SETTINGS = Settings("dlsrank-cg", "gaussian", 4, 1e-3, scale=None)
ROWS = {"all": 10_000, 1000: 500_000}


def table_for(centers):
    return Table.of(synthetic_rows(0, ROWS[centers]))


def worker_processes(client):
    return [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]


def kills(client, runs=5):
    random, points = np.random.default_rng(0), synthetic_rows(0, 1000, seed=1).features
    for centers, machines in (("all", 20), (1000, "auto")):
        table = table_for(centers)
        settings = replace(SETTINGS, centers=centers, machines=machines, tol=1e-5)
        fit_model(table, settings)  # loads the code in the workers
        started = time.perf_counter()
        undisturbed = fit_model(table, settings).predict(points)
        seconds = time.perf_counter() - started
        for _ in range(runs):
            time.sleep(2)  # or the scheduler may still count the last victim
            client.wait_for_workers(2, timeout=60)
            moment, victim = (
                random.uniform(0, 0.9 * seconds),
                worker_processes(client)[random.integers(2)],
            )
            killer = threading.Timer(moment, victim.kill)
            killer.start()
            scores = fit_model(table, settings).predict(points)
            assert not killer.is_alive()
            yield centers, moment, seconds, np.abs(scores - undisturbed).max()


class Clocked(RoundHistory):
    """Also notes this process's own time, which is the coordinator's and the scheduler's."""

    def __init__(self, workers):
        super().__init__()
        self.workers = workers

    def record(self, *arguments, **more):
        busy = sum(sum(worker.cpu_times()[:2]) for worker in self.workers)
        super().record(*arguments, coordinator=time.process_time(), workers=busy, **more)


def machines(client, rounds=3):
    for centers, solve in (("all", solve_exact), (1000, solve_nystrom)):
        table = table_for(centers)
        for count in (2, 10, 100, 1000):
            settings = replace(SETTINGS, centers=centers, machines=count, rounds=rounds, tol=1e-12)
            history = Clocked(worker_processes(client))
            with threadpool_limits(1):  # or idle BLAS threads would count as the coordinator's time
                solve(ranking_problem(table, settings), history)
            first, last = history.rows[0], history.rows[-1]
            own, busy = ((last[name] - first[name]) / rounds for name in ("coordinator", "workers"))
            yield centers, count, last["bytes"] / 1e6, 1e3 * own, 1e3 * busy, busy / own


if __name__ == "__main__":
    asked = sys.argv[1:] or ["kills", "machines"]
    with open_cluster(workers=2) as client:
        if "machines" in asked:
            columns = ["MB per round", "Coordinator, ms", "Workers, ms", "Workers it can keep busy"]
            print_table(["Centres", "Machines", *columns], list(machines(client)))
        if "kills" in asked:
            columns = ["Centres", "Killed after, s", "Undisturbed, s", "Largest change in a score"]
            print_table(columns, list(kills(client)))
