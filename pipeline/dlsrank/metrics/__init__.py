"""Exact ranking metrics. Ties are averaged or counted, so row order and names never matter."""

from dlsrank.measures.conventions import Conventions as Conventions
from dlsrank.measures.lists import coverage as coverage
from dlsrank.measures.lists import lists_by_user as lists_by_user
from dlsrank.measures.rows import by_group as by_group
from dlsrank.measures.uncertainty import Difference as Difference
from dlsrank.measures.uncertainty import Estimate as Estimate
from dlsrank.measures.uncertainty import estimate as estimate
from dlsrank.measures.uncertainty import paired_test as paired_test
from dlsrank.metrics.functions import auc as auc
from dlsrank.metrics.functions import bpref as bpref
from dlsrank.metrics.functions import concordance as concordance
from dlsrank.metrics.functions import hit_rate as hit_rate
from dlsrank.metrics.functions import kendall_tau as kendall_tau
from dlsrank.metrics.functions import mean_average_precision as mean_average_precision
from dlsrank.metrics.functions import mean_reciprocal_rank as mean_reciprocal_rank
from dlsrank.metrics.functions import misranking_risk as misranking_risk
from dlsrank.metrics.functions import ndcg as ndcg
from dlsrank.metrics.functions import precision as precision
from dlsrank.metrics.functions import r_precision as r_precision
from dlsrank.metrics.functions import recall as recall
