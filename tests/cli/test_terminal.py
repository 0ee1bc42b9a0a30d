import os
import subprocess
import sys


def test_names_that_the_terminal_cannot_encode_are_spelled_out(tmp_path):
    (games := tmp_path / "games.csv").write_bytes("winner,loser\n東,Zoë\nZoë,東\n".encode())
    command = [sys.executable, "-m", "dlsrank", "leaderboard", games]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert {"\\u6771", "Zoë"} <= set(shown.decode("cp1252").split())
