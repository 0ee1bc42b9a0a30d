#!/usr/bin/env bash
# Writes a live model that has taken a batch, and a model of clicks, into a new folder such as live-3.
# The samples of a released format are never written again.
set -euo pipefail
mkdir "$1" && cd "$1"

python - <<'PYTHON'
import numpy as np, pandas as pd

draw, rows = np.random.default_rng(0), np.arange(600)
log = pd.DataFrame({"user": draw.integers(30, size=600), "item": rows // 30 + draw.integers(8, size=600)})
log["time"] = pd.date_range("2024-01-01", periods=600, freq="1h")
log[:-24].to_csv("log.csv", index=False)
log[-24:].to_csv("today.csv", index=False)

shown = pd.DataFrame({"search": rows // 4, "place": rows % 4 + 1, "size": draw.normal(size=600).round(2)})
shown["click"] = (draw.random(600) < 1 / shown["place"] / (1 + np.exp(-3 * shown["size"]))).astype(int)
shown.to_csv("clicks.csv", index=False)
PYTHON
dlsrank run log.csv --out run --by date --include-seen --holdout 0 --top 3
dlsrank update run today.csv
dlsrank fit clicks.csv --label click --group search --position place --out clicks.zarr
dlsrank predict clicks.zarr clicks.csv --out scores.csv
