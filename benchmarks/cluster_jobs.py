"""Whole jobs on a cluster: the bytes that they move, how they divide, and what they survive.

python benchmarks/cluster_jobs.py [traffic] [jobs] [faults] [shapes] [--release PIPELINE]
python benchmarks/cluster_jobs.py speed-up LOG_OR_EVENTS [--workers 2] [--memory-limit 6GB]

The first three works run on `hosts.py`, and the others on a local cluster. A speed-up on more cores
than the machine has is simulated, by `simulation.py`.
"""

import argparse
import hashlib
import logging
import math
import shutil
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
from distributed import get_client

import dlsrank
from dlsrank import prepare
from dlsrank.cluster.factory import open_cluster
from harness import compare, print_table
from hosts import BUCKET, open_hosts
from simulation import recorded
from synthetic_log import write_log

CORES = 16, 64
READING = {"repeats": "latest"}  # a synthetic user may rate an item twice


def run(log, out=f"{BUCKET}/lists", **options):
    return dlsrank.run(log, out, overwrite=True, **READING, **options)


def traffic(arguments, folder):
    """A default `run` on eight workers: beside the release, and on ten times the events."""

    def measured(name, events, checkout=None):
        with open_hosts(8, arguments.memory_limit or "2GB", checkout) as hosts:
            call = hosts.call(run, hosts.upload(write_log(f"{folder}/log-{events}", events)))
        own = call.traffic
        sizes = own.read, own.written, own.between_workers, own.into_caller, own.moved
        columns = "read from the store", "written to it", "between workers", "into the caller"
        print_table(
            ["", "Seconds", "Requests", *(f"MB {column}" for column in columns), "MB in all"],
            [(f"{name}, {events:,} events", call.seconds, len(own.requests), *_mb(*sizes))],
        )
        print_table(["Host", "MB in", "MB out"], [(h, *_mb(*n)) for h, n in own.hosts.items()])
        return own

    ours = measured("dlsrank", arguments.events)
    rows = [("MB into the caller", ours.into_caller / 1e6, "The limit", 100, "<=", 1)]
    if arguments.release:
        theirs = measured("The release", arguments.events, arguments.release).read / 1e6
        rows.append(("MB read from the store", ours.read / 1e6, "The release", theirs, "<=", 0.1))
    if arguments.times > 1:
        more = measured("dlsrank", arguments.times * arguments.events)
        work, bound = f"MB in all, for {arguments.times} times the events", 1.2 * arguments.times
        rows.append((work, more.moved / 1e6, "For the first", ours.moved / 1e6, "<=", bound))
    compare(row for row in rows if not math.isnan(row[1]))


def jobs(arguments, folder):
    """Each kind of job on four workers."""
    events, out, rows = arguments.events, f"{BUCKET}/out", []
    inputs = {
        "ratings": partial(write_log, events=events),
        "clicks": partial(write_log, events=events // 2, rated=False),
        "more-ratings": partial(write_log, events=5 * events),
        "table": partial(_write_table, rows=events),
        "groups": partial(_write_table, rows=events, group_size=5),
    }
    fit = partial(dlsrank.fit, label="label", id="id", overwrite=True)
    evaluate = partial(dlsrank.evaluate, label="label", score="x1")
    works = {
        "run": ("ratings", run),
        "ingest": ("more-ratings", partial(dlsrank.ingest, out=f"{out}/log.zarr", **READING)),
        "backtest": ("clicks", partial(dlsrank.backtest, out=f"{out}/backtest", periods=2)),
        "fit": ("table", partial(fit, out=f"{out}/model")),
        "fit --group": ("groups", partial(fit, out=f"{out}/grouped", group="group")),
        "predict": (
            "table",
            partial(dlsrank.predict, f"{out}/model", out=f"{out}.parquet"),
        ),
        "evaluate": ("table", evaluate),
        "evaluate --group": ("groups", partial(evaluate, group="group")),
    } | {f"prepare.{step}": ("more-ratings", partial(_prepared, step, out)) for step in _STEPS}
    with open_hosts(4, arguments.memory_limit or "2GB") as hosts:
        urls = {}
        for name, (source, job) in _chosen(works, arguments.only):
            if source not in urls:
                inputs[source](f"{folder}/{source}")
                urls[source] = hosts.upload(f"{folder}/{source}")
            (count, *gains), seconds, own = hosts.call(_simulated, job, urls[source])
            sizes = _size(f"{folder}/{source}"), own.read, own.written, own.between_workers
            rows.append((f"`{name}`", *_mb(*sizes, own.into_caller), seconds, count, *gains))
            print(*(round(c, 1) if isinstance(c, float) else c for c in rows[-1]), flush=True)
    sizes = "of input", "read from the store", "written to it", "between workers", "into the caller"
    gains = (f"Simulated speed-up on {cores} cores" for cores in CORES)
    print_table(["", *(f"MB {size}" for size in sizes), "Seconds", "Tasks", *gains], rows)


def _write_table(folder, rows, **options):
    """In four files, since moto copies a whole file for each range of it. A group is in all."""
    for seed in range(4):
        dlsrank.synth_table(f"{folder}/part-{seed}.parquet", rows // 4, seed=seed, **options)


_STEPS = {
    "k_core": lambda log: [prepare.k_core(log, min_user_ratings=20, min_item_ratings=20)],
    "split": lambda log: prepare.split(log, **READING),
    "encode": lambda log: prepare.encode(log)[:1],
    "negatives": lambda log: [prepare.negatives(log, **READING)],
}


def _prepared(step, out, log):
    """From Parquet to Parquet."""
    frames = enumerate(_STEPS[step](dlsrank.read_ratings(log, **READING)))
    dask.compute(*(own.to_parquet(f"{out}/{step}-{i}", compute=False) for i, own in frames))


def _simulated(job, source):
    with recorded(get_client()) as record:
        job(source)
    return len(record.tasks), *(record.speed_up(n) if record.tasks else 1.0 for n in CORES)


def faults(arguments, folder):
    """Each fault comes once the job has made half of an undisturbed job's requests to the store."""
    with open_hosts(4, arguments.memory_limit or "2GB") as hosts:
        log = hosts.upload(write_log(f"{folder}/log", arguments.events // 4))
        calm = hosts.call(_digest_of_lists, log)
        rows = [("None", calm.seconds, calm.result, True)]
        for name, fault, victim in ("Killed", hosts.kill, "w1"), ("Cut off", hosts.cut_off, "w2"):
            pending = [partial(fault, victim)]

            def strike(requests, pending=pending):
                if pending and requests >= len(calm.traffic.requests) / 2:
                    pending.pop()()

            call = hosts.call(_digest_of_lists, log, meanwhile=strike)
            rows.append(
                (name, call.seconds, call.result, call.result == calm.result and not pending)
            )
    print_table(["A worker's fault", "Seconds", "Digest of the lists", "Identical"], rows)
    if not all(row[-1] for row in rows):
        sys.exit("A fault changed the lists, or came too late.")


def _digest_of_lists(log):
    run(log, out := f"{BUCKET}/lists-{uuid.uuid4().hex}", holdout=0)
    rows = pd.util.hash_pandas_object(pd.read_parquet(f"{out}/recommendations.parquet"))
    return hashlib.sha256(rows.to_numpy()).hexdigest()[:12]


def speed_up(arguments, folder):
    """`run --holdout 0` on local clusters, each result printed as soon as it is known."""
    if not Path(log := arguments.log).exists():
        log = _apart(write_log, f"{folder}/log", int(float(log)))
    for workers in arguments.workers:
        _apart(_timed_run, log, folder, workers, arguments.memory_limit)


def _timed_run(log, folder, workers, memory_limit):
    with open_cluster(workers, memory_limit) as client:
        small = write_log(f"{folder}/warm", 50_000)
        run(small, f"{folder}/warm-lists", holdout=0)  # loads the code
        _show_progress()
        with recorded(client) as record, _peaks(client, folder) as peaks:
            summary = run(log, f"{folder}/lists", holdout=0)
            seconds, events = time.time() - record.start, summary["data"]["events"]
            print_table(
                ["Workers", "Events", "Seconds", "Seconds per million events", *peaks],
                [(workers, f"{events:,}", seconds, seconds / events * 1e6, *peaks.values())],
            )
            print({name: round(own, 1) for name, own in summary["seconds"].items()}, flush=True)
    shutil.rmtree(f"{folder}/lists")
    predicted = record.duration(workers, with_caller=True)
    print_table(
        ["Workers", "Tasks", "Their processor seconds", "Predicted seconds", "Real seconds"],
        [(workers, len(record.tasks), record.seconds, predicted, seconds)],
    )
    print_table(
        ["Cores", "Simulated speed-up, by the tasks alone", "With the caller's time"],
        [(n, record.speed_up(n), record.speed_up(n, with_caller=True)) for n in CORES],
    )
    print_table(
        ["Stage", "Tasks", "Processor seconds", "Longest", f"From, on {CORES[-1]} cores", "To"],
        [stage for stage in record.stages(CORES[-1]) if stage[2] > record.seconds / 500],
    )


def _show_progress():
    """Of the lines that the next would replace, one a minute."""
    minutes = set()

    def is_due(line):
        if not hasattr(line, "transient"):
            return True
        is_new = (minute := line.created // 60) not in minutes
        minutes.add(minute)
        return is_new

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("dlsrank").setLevel(logging.INFO)
    logging.getLogger("dlsrank").addFilter(is_due)


@contextmanager
def _peaks(client, folder):
    """The highest of ten samples a second. Disk is the growth of the folder's whole file system."""
    peaks = dict.fromkeys(["Worker's peak GB", "Caller's peak GB", "Peak GB on disk", "Deaths"], 0)
    nannies, seen = client.cluster.workers.values(), set()
    used, is_over = shutil.disk_usage(folder).used, threading.Event()

    def sample():
        while not is_over.wait(0.1):
            seen.update(pids := {nanny.pid for nanny in nannies} - {None})
            with suppress(psutil.Error):
                *own, caller = (psutil.Process(pid).memory_info().rss for pid in (*pids, None))
                sizes = max(own, default=0), caller, shutil.disk_usage(folder).used - used
                now = *(size / 1e9 for size in sizes), len(seen) - len(nannies)
                peaks.update(zip(peaks, map(max, peaks.values(), now), strict=True))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peaks
    finally:
        is_over.set()


def shapes(arguments, folder):
    """Awkward inputs on two workers of 1 GB. No worker may die."""
    rows, scale = [], arguments.events / 2e6
    for name, (title, write) in _chosen(_SHAPES, arguments.only):
        Path(own := f"{folder}/{name}").mkdir()
        job = write(own, np.random.default_rng(0), lambda count: int(count * scale))
        rows.append((title, *_apart(_on_small_workers, job, own, arguments.memory_limit or "1GB")))
        print(*rows[-1], flush=True)
        shutil.rmtree(own)
    print_table(["", "Seconds", "Worker's peak GB", "Caller's peak GB", "Deaths", "Error"], rows)
    if any(any(row[-2:]) for row in rows):
        sys.exit("A job failed, or a worker died.")


def _on_small_workers(job, folder, memory_limit):
    with open_cluster(2, memory_limit) as client, _peaks(client, folder) as peaks:
        started, failure = time.perf_counter(), ""
        try:
            job()
        except Exception as error:  # the other shapes still run
            failure = repr(error)
        worker, caller, _, deaths = peaks.values()
        return time.perf_counter() - started, worker, caller, deaths, failure


def _run_on(folder, random, users, items, /, **options):
    values = {"rating": random.integers(1, 6, len(users))}
    values["time"] = 1_600_000_000 + random.integers(10**8, size=len(users))
    pd.DataFrame({"user": users, "item": items, **values}).to_parquet(f"{folder}/log.parquet")
    return partial(run, f"{folder}/log.parquet", f"{folder}/lists", **options)


def _popular(random, items, size):
    return (items * random.random(size) ** 3).astype(int)


def _heavy_user(folder, random, n):
    users = np.append(np.zeros(n(200_000), int), random.integers(1, n(30_000), n(800_000)))
    items = np.append(np.arange(n(200_000)), _popular(random, n(200_000), n(800_000)))
    return _run_on(folder, random, users, items, missing_id="none")


def _many_items(folder, random, n):
    items = np.append(np.arange(n(700_000)), _popular(random, n(700_000), n(1_300_000)))
    return _run_on(folder, random, random.integers(n(100_000), size=len(items)), items)


def _uuids(folder, random, n):
    ids = pd.array([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(n(3_200_000))])
    users = random.permutation(np.append(np.arange(len(ids)), _popular(random, len(ids), n(1.8e6))))
    return _run_on(folder, random, ids.take(users), _popular(random, n(20_000), len(users)))


def _wide_catalogue(folder, random, n):
    words = pd.array([f"word{number}" for number in range(1000)])
    sizes = {"brand": 200} | {f"text{number}": 5 + 3 * number for number in range(299)}
    columns = {name: words.take(random.integers(k, size=n(20_000))) for name, k in sizes.items()}
    pd.DataFrame({"item": range(n(20_000)), **columns}).to_csv(f"{folder}/items.csv", index=False)
    events = random.integers(n(20_000), size=n(500_000)), _popular(random, n(20_000), n(500_000))
    return _run_on(folder, random, *events, items=f"{folder}/items.csv", max_per={"brand": 2})


def _negatives(folder, _random, n):
    return partial(_prepared, "negatives", folder, write_log(f"{folder}/log", n(10_000_000)))


_SHAPES = {
    "heavy-user": ("One user with 200,000 of 1M events", _heavy_user),
    "many-items": ("2M events on 700,000 items", _many_items),
    "uuids": ("5M events by 3.2M users with UUIDs", _uuids),
    "catalogue": ("20,000 items with 300 text columns, and `--max-per`", _wide_catalogue),
    "negatives": ("`prepare.negatives` on 10M events", _negatives),
}


def _apart(function, *arguments):
    """In a new process, whose memory is then the job's alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _chosen(named, only):
    return [pair for pair in named.items() if not only or pair[0].startswith(tuple(only))]


def _size(path):
    return sum(file.stat().st_size for file in Path(path).iterdir())


def _mb(*sizes):
    return [size if math.isnan(size) else round(size / 1e6) for size in sizes]


WORKS = {"traffic": traffic, "jobs": jobs, "faults": faults, "shapes": shapes, "speed-up": speed_up}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("works", nargs="*", metavar="WORK", help="traffic, jobs, faults, shapes, or speed-up LOG")
    add("--events", type=lambda text: int(float(text)), default=2_000_000, help="scales all inputs")
    add("--release", help="traffic: the pipeline folder of release 0.2.0, to run beside")
    add("--times", type=int, default=10, help="traffic: the larger log's multiple; 1 skips it")
    add("--only", nargs="+", help="jobs and shapes: the starts of the names of those to run")
    add("--workers", type=int, nargs="+", default=[1, 2], help="speed-up: the clusters' sizes")
    add("--memory-limit", help="of each worker")
    arguments = parser.parse_args()
    names, misses = arguments.works or list(WORKS)[:-1], []
    if "speed-up" in names[:-1]:
        arguments.log = names.pop(names.index("speed-up") + 1)
    if not WORKS.keys() >= set(names) or ("speed-up" in names and "log" not in arguments):
        parser.error(
            "The works are traffic, jobs, faults, shapes, and speed-up with a log or size."
        )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                WORKS[name](arguments, folder)
            except SystemExit as miss:
                misses.append(f"{name}: {miss}")
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
