import numpy as np
import pyarrow as pa

from dlsrank.datasets.shuffle import read_bucket, write_run
from dlsrank.hashing import text_keys


def reference_key(text):
    key = 0xCBF29CE484222325
    for byte in text.encode():
        key = (key ^ byte) * 0x100000001B3 % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        key = (key ^ key >> shift) * factor % 2**64
    return key


def test_keys_depend_on_the_text_alone():
    texts = ["7", "007", "", "é", "9007199254740993"]
    padded = ["x", *texts]
    for form in (texts, pa.array(padded)[1:], pa.chunked_array([padded[:3], padded[3:]])[1:]):
        assert text_keys(form).tolist() == [reference_key(text) for text in texts]


def test_a_bucket_holds_its_rows_in_their_order(tmp_path):
    rows = pa.table({"number": range(100), "text": [str(n) for n in range(100)]})
    buckets = np.random.default_rng(0).choice([0, 2, 299], 100)
    blocks = [slice(0, 40), slice(40, 40), slice(40, 100)]
    runs = [write_run(f"{tmp_path}/{i}", rows[b], buckets[b], 300) for i, b in enumerate(blocks)]
    for bucket in (0, 1, 2, 299):
        assert read_bucket(runs, bucket).equals(rows.filter(buckets == bucket))
