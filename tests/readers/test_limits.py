"""Files past a limit are refused, by a process with little memory and processor time to spend."""

import gzip
import subprocess
import sys
import zipfile

import pytest

from dlsrank.readers.files import limits

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
from dlsrank.errors import InputError
from dlsrank.readers.tables import open_table
for path in sys.argv[1:]:
    try:
        table = open_table(path)
        print(sum(map(len, table.batches(text=table.columns))), "rows")
    except InputError as error:
        print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_limits(write):
    endless_line = gzip.compress(b"1" * 2**24) * 1000
    repeats = gzip.compress(b"a,b\n1,2\n") + gzip.compress((b"x" * 2**16 + b",1\n") * 256) * 1000
    archive = write(b"", "packed.zip")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("a.csv", "1,2\n")
        packed.infolist()[0].file_size = 2**31 - 1
    wide_svmlight = "1 " + " ".join(f"{index}:1" for index in range(limits.COLUMNS + 1))
    cases = {
        write(endless_line, "line.gz"): "line 1: longer than 8,000,000 characters",
        write(repeats, "repeats.gz"): "more than 500 times its size",
        archive: "more than 500 times its size",
        write("1," * 1_000_000 + "1\n", "wide.csv"): "more than 20,000 columns",
        write(wide_svmlight, "wide.txt"): "more than 20,000 columns",
        write("1 1:1\n0 99999999999999999999:1\n", "index.txt"): "line 2: a feature index is above",
        write(f"1 1:1\n0 {limits.FEATURE_INDEX}:1\n", "sparse.txt"): "2 rows",
        write("a,b\n1,2\n" + 'x","y\n' * 20_000, "quotes.csv"): "line 3",
        write("1," * 999 + "1\n" + "\n" * 1_000_000, "gaps.csv"): "1 rows",
    }
    result = subprocess.run([sys.executable, "-c", CAPPED, *cases], capture_output=True, text=True)
    *messages, peak_kilobytes = result.stdout.splitlines()
    assert result.returncode == 0, result.stderr
    for message, expected in zip(messages, cases.values(), strict=True):
        assert expected in message
    assert int(peak_kilobytes) < 600_000
