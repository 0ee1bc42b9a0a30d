"""Running two jobs one request at a time, in an order that the test chooses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

from dlsrank.storage import commits, paths

REQUESTS = ("cat_file", "pipe_file", "cp_file", "rm", "rm_file", "ls", "info", "exists", "open")


class Schedule:
    """Lets one job run until its next request that `is_shared`, and then maybe the other.

    `switches` are the numbers of the steps at which it changes job. A job that waits for its turn
    always gives way.
    """

    def __init__(self, switches, is_shared):
        self.switches, self.is_shared, self.steps = switches, is_shared, 0
        self._running, self._live = 0, {0, 1}
        self._changed, self._local = threading.Condition(), threading.local()

    def run(self, url, jobs):
        """Each job's result, or its exception."""
        filesystem = paths.locate(url)[0]
        requests = {name: self._gated(getattr(filesystem, name)) for name in REQUESTS}
        clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: self._give_way())
        with (
            mock.patch.multiple(filesystem, **requests),
            mock.patch.object(commits, "time", clock),
            ThreadPoolExecutor(2) as pool,
        ):
            futures = [pool.submit(self._job, *numbered) for numbered in enumerate(jobs)]
            return [future.exception(60) or future.result() for future in futures]

    def _job(self, number, job):
        self._local.number = number
        with self._changed:
            self._changed.wait_for(lambda: self._running == number)
        try:
            return job()
        finally:
            with self._changed:
                self._live.remove(number)
                self._running = 1 - number
                self._changed.notify_all()

    def _gated(self, request):
        def gated(path, *arguments, **options):
            number = getattr(self._local, "number", None)
            if number is not None and len(self._live) == 2 and self.is_shared(path):
                self.steps += 1
                if self.steps in self.switches:
                    self._give_way()
            self._local.number = None  # a request is one step, whatever it calls
            try:
                return request(path, *arguments, **options)
            finally:
                self._local.number = number

        return gated

    def _give_way(self):
        number = self._local.number
        with self._changed:
            if len(self._live) == 2:
                self._running = 1 - number
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._running == number)


def every_schedule(is_shared, most_switches=None):
    """Run each schedule before taking the next, since its steps decide which others there are."""
    pending = [()]
    while pending:
        yield (schedule := Schedule(pending.pop(), is_shared))
        if len(earlier := schedule.switches) != most_switches:
            later = range(max(earlier, default=0) + 1, schedule.steps + 1)
            pending += [(*earlier, step) for step in later]
