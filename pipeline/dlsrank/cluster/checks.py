"""Whether a cluster's workers can do the job, asked before the work starts."""

from dlsrank.cluster.roster import roster_of
from dlsrank.cluster.tasks import active_client
from dlsrank.storage.paths import Location


def check_shared(location: Location) -> None:
    """Every worker sees `location`, which tasks are about to use. So must any that joins later."""
    if (client := active_client()) is not None:
        roster_of(client).share(location)
