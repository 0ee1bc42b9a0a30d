"""A store's events as plain rows, to compare with what pandas makes of a log."""


def events_of(store):
    """Sorted rows of user, item, value and any time."""
    users, items, rows = store.user_ids().to_pylist(), store.item_ids().to_pylist(), []
    for chunk in map(store.events, range(store.n_chunks)):
        ids = [users[code] for code in chunk.users], [items[code] for code in chunk.items]
        times = [] if chunk.times is None else [chunk.times.tolist()]
        rows += zip(*ids, chunk.ratings.tolist(), *times, strict=True)
    return sorted(rows)
