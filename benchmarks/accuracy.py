"""Accuracy, bands and alarms on the real records under default settings, by the scorer that comes with them.

DAMSIGHT_SHARED=DIRECTORY python -m benchmarks.accuracy [the scorer's options, such as --seed 2 or --no-faults]
"""

import subprocess
import sys

from benchmarks.records import find_records_directory

if __name__ == "__main__":
    sys.exit(subprocess.run([sys.executable, find_records_directory() / "score", *sys.argv[1:]]).returncode)
