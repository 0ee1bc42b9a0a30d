"""Whether a cluster's workers can do the job, asked before the work starts."""

from dlsrank.cluster.roster import roster_of
from dlsrank.cluster.tasks import active_client
from dlsrank.storage.paths import Location


def check_shared(location: Location) -> None:
    """Refuse the job unless every worker sees `location`. Later workers are checked on joining."""
    if (client := active_client()) is not None:
        roster_of(client).share(location)
