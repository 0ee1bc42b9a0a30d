#!/usr/bin/env bash
# Writes a store of each kind, and what this version makes of it, into a new folder such as format-2.
# The samples of a released format are never written again.
set -euo pipefail
mkdir "$1" && cd "$1"

dlsrank synth ratings --rows 300 --out ratings.csv
dlsrank ingest ratings.csv --out ratings.zarr
dlsrank run ratings.zarr --holdout 0 --top 3 --out run
mv run/model.zarr recommender.zarr
mv run/recommendations.parquet .
rm -r run

dlsrank synth table --rows 30 --features 2 --group-size 5 --out table.zarr
printf 'size,kind,label\n1,a,1\n2,b,4\n,a,2\n4,b,8\n5,a,5\n6,b,12\n7,a,7\n8,b,16\n9,a,9\n10,b,20\n11,a,11\n' >rows.csv
dlsrank fit rows.csv --label label --out model.zarr
dlsrank predict model.zarr rows.csv --out scores.csv
