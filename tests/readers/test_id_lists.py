from dlsrank.readers.scores import read_ids


def test_an_empty_blocklist_blocks_nothing(tmp_path):
    (tmp_path / "blocked.txt").touch()
    assert read_ids(tmp_path / "blocked.txt") == []
