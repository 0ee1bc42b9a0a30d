"""A shop's lists beside what it would otherwise use: their quality, `update`, and one request.

python benchmarks/shop.py DATA [ROW ...] [--rows 25000000] [--release PIPELINE]

DATA is a folder with online-retail/events.csv.xz, beauty/events.csv.gz, beauty/items.csv and
ml-latest-small. With no ROW, all are run. Nothing is tuned on the events that it is judged on.
"""

import argparse
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from dlsrank import Recommender
from harness import print_table

TOP = 10
TUNING_DATE, DATE = pd.Timestamp("2011-10-01"), pd.Timestamp("2011-11-01")
ALS_SETTINGS = list(product((32, 64, 128), (10, 100, 300), (1, 4)))


@cache
def retail(data):
    """Customers' purchases, without guests and returns."""
    names = {"CustomerID": "user", "StockCode": "item", "Quantity": "quantity"}
    names |= {"InvoiceDate": "time", "Description": "title"}
    lines = pd.read_csv(data / "online-retail/events.csv.xz", parse_dates=["InvoiceDate"])
    lines = lines.rename(columns=names)[list(names.values())].dropna(subset="user")
    return lines[lines.quantity > 0].astype({"user": int})


def cut(events, date, new_only=False):
    """The events before the date, and the pairs that their users have from it on."""
    train, later = events[events.time < date], events[events.time >= date]
    truth = later.loc[later.user.isin(train.user), ["user", "item"]].drop_duplicates()
    return train, truth[~pairs(truth).isin(pairs(train))] if new_only else truth


def pairs(frame):
    return pd.MultiIndex.from_frame(frame[["user", "item"]])


def ndcg(lists, truth):
    """Over the users of `truth`. Each user's rows in `lists` are in order."""
    discounts = 1 / np.log2(np.arange(TOP) + 2)
    lists = lists.groupby("user").head(TOP)
    gains = discounts[lists.groupby("user").cumcount()] * pairs(lists).isin(pairs(truth))
    ideals = truth.groupby("user").size().clip(upper=TOP).map(lambda n: discounts[:n].sum())
    sums = pd.Series(gains).groupby(lists.user.to_numpy()).sum()
    return float((sums.reindex(ideals.index, fill_value=0) / ideals).mean())


def matrix(rows, columns):
    """How often each pair occurs, with the ids of the rows and of the columns."""
    (row_codes, row_ids), (codes, ids) = pd.factorize(rows), pd.factorize(columns)
    return sparse.csr_matrix((np.ones(len(rows), "f"), (row_codes, codes))), row_ids, ids


def as_lists(users, items):
    """From a row of items per user."""
    return pd.DataFrame({"user": np.repeat(users, items.shape[1]), "item": items.ravel()})


def fitted_als(counts, factors=64, ridge=100.0, alpha=1.0):
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit asks: it brings its own threads
        model = AlternatingLeastSquares(factors, ridge, 1.0, iterations=15, random_state=0)
        confidences = counts.copy()
        confidences.data = 1 + alpha * np.log1p(counts.data)
        model.fit(confidences, show_progress=False)
    return model


def als_ndcg(train, truth, settings):
    counts, users, items = matrix(train.user, train.item)
    rows = users.get_indexer(truth.user.unique())
    best, _ = fitted_als(counts, *settings).recommend(rows, counts[rows], N=TOP)
    return ndcg(as_lists(users[rows], items.to_numpy()[best]), truth)


def buy_again(arguments):
    train, truth = cut(retail(arguments.data), DATE)
    ours = Recommender(include_seen=True).fit(train).recommend(truth.user)
    # Each customer's items by their number of orders, the latest first, and then the best sellers.
    own = train.groupby(["user", "item"]).time.agg(["nunique", "max"])
    own = own.sort_values(["nunique", "max"], ascending=False).index.to_frame(index=False)
    users, sellers = truth.user.unique(), own.item.value_counts().index[:TOP].to_numpy()
    peer = pd.concat([own, as_lists(users, np.tile(sellers, (len(users), 1)))]).drop_duplicates()
    yield "Buying again, NDCG@10", ndcg(ours, truth), "Most bought", ndcg(peer, truth), ">=", 1.06


def new_to_them(arguments):
    train, truth = cut(retail(arguments.data), DATE, new_only=True)
    inner = cut(train, TUNING_DATE, new_only=True)
    best = arguments.als or max(ALS_SETTINGS, key=lambda settings: als_ndcg(*inner, settings))
    peer = f"`implicit` ALS {best}", als_ndcg(train, truth, best)
    ours = Recommender("date").fit(train).recommend(truth.user)
    yield "Items new to the customer, NDCG@10", ndcg(ours, truth), *peer, ">=", 1.15


def new_items(arguments):
    events = pd.read_csv(arguments.data / "beauty/events.csv.gz")
    catalogue = pd.read_csv(arguments.data / "beauty/items.csv")
    withheld = catalogue.item.sample(frac=0.1, random_state=0).to_numpy()
    train = events[~events.item.isin(withheld)]
    truth = events[events.item.isin(withheld) & events.user.isin(train.user)]
    ours = Recommender().fit(train, items=catalogue).recommend(truth.user, only_items=withheld)
    # The sum of an item's cosines with those of the history, with rare tags weighing more or not.
    tagged = catalogue.assign(tags=catalogue.tags.fillna("").str.split("|")).explode("tags")
    tags, items, _ = matrix(tagged.item, tagged.tags)
    counts, users, had = matrix(train.user, train.item)
    asked, peers = truth.user.unique(), []
    for weights in np.ones(tags.shape[1]), np.log(len(items) / tags.getnnz(axis=0)):
        rows = tags @ sparse.diags(weights)
        rows = sparse.diags(1 / np.sqrt(rows.power(2).sum(axis=1).A1)) @ rows
        profiles = counts[users.get_indexer(asked)] @ rows[items.get_indexer(had)]
        scores = (profiles @ rows[items.get_indexer(withheld)].T).toarray()
        peers.append(ndcg(as_lists(asked, withheld[np.argsort(-scores)[:, :TOP]]), truth))
    yield "Withheld items, NDCG@10", ndcg(ours, truth), "Tag similarity", max(peers), ">=", 1.0


ROWS = {row.__name__.replace("_", "-"): row for row in (buy_again, new_to_them, new_items)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--als", type=int, nargs=3, help="its factors, ridge and alpha, to skip tuning"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ROWS):
        parser.error(f"{unknown.pop()} is none of {', '.join(ROWS)}")
    rows, is_met = [], True
    for name in arguments.names or ROWS:
        for work, ours, peer, theirs, sign, bound in ROWS[name](arguments):
            ratio = ours / theirs
            rows.append((work, ours, peer, theirs, ratio, f"{sign} {bound}" if sign else ""))
            is_met &= not sign or (ratio >= bound if sign == ">=" else ratio <= bound)
    print_table(["", "dlsrank", "Peer", "Its figure", "Ratio", "Target"], rows)
    if not is_met:
        sys.exit("Missed a target.")


if __name__ == "__main__":
    main()
