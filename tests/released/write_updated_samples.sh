#!/usr/bin/env bash
# Writes a ratings store and a run's folder that have taken two batches, into a new folder such as
# updated-2. The samples of a released format are never written again.
set -euo pipefail
mkdir "$1" && cd "$1"

python - <<'PYTHON'
import numpy as np, pandas as pd

draw = np.random.default_rng(0)
for day, (name, rows) in enumerate({"log": 200, "monday": 30, "tuesday": 30}.items()):
    pd.DataFrame(
        {
            "buyer": draw.integers(20 + 3 * day, size=rows),
            "sku": draw.integers(15 + 2 * day, size=rows),
            "event": draw.choice(["view", "purchase"], rows),
            "time": 1_700_000_000 + 86_400 * day + draw.permutation(rows),
        }
    ).to_csv(f"{name}.csv", sep=";", index=False)
PYTHON
columns=(--user-column buyer --item-column sku)
dlsrank ingest log.csv --out events.zarr "${columns[@]}" --event-weights purchase=7
dlsrank run log.csv --out run --holdout 0 --top 3 --show-user 3 "${columns[@]}" --event-weights purchase=7
for batch in monday.csv tuesday.csv; do
    dlsrank ingest "$batch" --out events.zarr --append "${columns[@]}"
    dlsrank update run "$batch" --all-lists
done
