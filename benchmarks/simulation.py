"""A job's tasks, recorded on a real cluster and laid out again on any number of cores.

A task lasts its processor time, and starts once its inputs are ready and a core is free. A graph
waits for every task that had ended when the caller sent it. Moving data takes no time.
"""

import heapq
import sys
import time
from bisect import bisect_right
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import cloudpickle
from dask.utils import key_split
from distributed import SchedulerPlugin, WorkerPlugin

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the workers cannot import this file


class Task(NamedTuple):
    """`sent`, `start` and `stop` are by the clock, and `seconds` are the processor's."""

    key: object
    inputs: list
    start: float
    stop: float
    seconds: float
    sent: float = 0.0


class _Timer(WorkerPlugin):
    """For workers with one thread, whose processor time is that of the running task."""

    name = "timer"

    def setup(self, worker):
        self.worker, self.running, self.finished = worker, {}, []

    def transition(self, key, start, finish, **_):
        if finish == "executing":
            inputs = [each.key for each in self.worker.state.tasks[key].dependencies]
            self.running[key] = inputs, time.time(), time.process_time()
        elif key in self.running:
            inputs, began, used = self.running.pop(key)
            self.finished.append(Task(key, inputs, began, time.time(), time.process_time() - used))


class _Arrivals(SchedulerPlugin):
    name = "arrivals"

    def __init__(self):
        self.sent = {}

    def update_graph(self, scheduler, *, tasks, **_):
        self.sent |= {key: time.time() for key in tasks if key not in self.sent}


class Record:
    """The tasks of one job, in order of their ends."""

    def __init__(self):
        self.tasks, self.start, self.stop = [], time.time(), None

    @property
    def seconds(self):
        return sum(task.seconds for task in self.tasks)

    def speed_up(self, cores, with_caller=False):
        return self.duration(1, with_caller) / self.duration(cores, with_caller)

    def duration(self, cores, with_caller=False):
        """`with_caller`, the times in which the cluster waited for the caller are kept."""
        last = max(stop for _, stop in self.layout(cores, with_caller).values())
        return last + with_caller * (self.stop - self.tasks[-1].stop)

    def layout(self, cores, with_caller=False):
        """Each task's start and stop. Of those that are ready, the first to have run goes first."""
        waits, followers, pauses = self._graph()
        ready, running, spans, now = [], [], {}, 0.0
        steps = [node for node, count in waits.items() if not count]
        while steps or ready or running:
            for node in steps:
                if node < len(self.tasks):
                    heapq.heappush(ready, (self.tasks[node].start, node))
                else:
                    heapq.heappush(running, (now + with_caller * pauses[node], node))
            while ready and cores:
                _, node = heapq.heappop(ready)
                spans[node], cores = (now, now + self.tasks[node].seconds), cores - 1
                heapq.heappush(running, (spans[node][1], node))
            now, node = heapq.heappop(running)
            cores, steps = cores + (node < len(self.tasks)), []
            for follower in followers[node]:
                waits[follower] -= 1
                steps += [follower] * (not waits[follower])
        return spans

    def _graph(self):
        """The nodes are the tasks, and then each moment at which the caller sent a graph."""
        moments = sorted({task.sent for task in self.tasks})
        nodes = {moment: len(self.tasks) + place for place, moment in enumerate(moments)}
        stops, edges, pauses, done = [task.stop for task in self.tasks], [], {}, 0
        for before, moment in zip([self.start, *moments], moments, strict=False):
            ended = bisect_right(stops, moment)
            edges += [(node, nodes[moment]) for node in range(done, ended)]
            edges += [(nodes[before], nodes[moment])] if before in nodes else []
            pauses[nodes[moment]], done = moment - max([before, *stops[done:ended]]), ended
        latest = {}
        for node, task in enumerate(self.tasks):
            earlier = [nodes[task.sent], *(latest[key] for key in task.inputs if key in latest)]
            edges += [(other, node) for other in earlier]
            latest[task.key] = node
        waits, followers = dict.fromkeys(range(len(stops) + len(nodes)), 0), defaultdict(list)
        for first, second in edges:
            waits[second] += 1
            followers[first].append(second)
        return waits, followers, pauses

    def stages(self, cores):
        """By name: the tasks, their seconds, the longest, and the first start and last stop."""
        found = defaultdict(list)
        for node, span in self.layout(cores).items():
            found[key_split(self.tasks[node].key)].append((self.tasks[node].seconds, *span))
        for name, own in found.items():
            seconds, starts, stops = zip(*own, strict=True)
            yield name, len(own), sum(seconds), max(seconds), min(starts), max(stops)


@contextmanager
def recorded(client):
    """The `Record` of what the block runs on the client's cluster."""
    client.register_plugin(_Timer())
    client.register_plugin(_Arrivals())
    yield (record := Record())
    record.stop = time.time()
    sent = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["arrivals"].sent)
    found = client.run(lambda dask_worker: dask_worker.plugins["timer"].finished)
    tasks = (Task(*task[:-1], sent[task.key]) for own in found.values() for task in own)
    record.tasks = sorted(tasks, key=lambda task: task.stop)
    client.unregister_scheduler_plugin(_Arrivals.name)
