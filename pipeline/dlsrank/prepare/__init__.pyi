from .codes import encode as encode
from .codes import to_sparse as to_sparse
from .cores import k_core as k_core
from .sampling import negatives as negatives
from .splits import split as split
