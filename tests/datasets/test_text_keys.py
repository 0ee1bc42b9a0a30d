import pyarrow as pa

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
