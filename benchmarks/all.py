"""Run the benchmarks one at a time, and write their tables into docs/performance.md.

To run only some, pass their names: `python benchmarks/all.py lab regions`.
"""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
DOCUMENT_PATH = BENCHMARK_DIRECTORY.parent / "docs" / "performance.md"
START_MARKER = re.compile(r"<!-- (?P<name>\w+)\.py(?P<options>(?: --\w+)*) -->\n")
END_MARKER = "<!-- end -->"


def run_benchmark(name, options):
    """Run the script `name` with the command-line `options`, and return its table."""
    command = [sys.executable, BENCHMARK_DIRECTORY / f"{name}.py", *options]
    return subprocess.check_output(command, text=True).strip()


def replace_table(start_marker, table):
    """Write `table` between `start_marker` and the next end marker in the document."""
    before, _, remainder = DOCUMENT_PATH.read_text().partition(start_marker)
    _, _, after = remainder.partition(END_MARKER)
    DOCUMENT_PATH.write_text(f"{before}{start_marker}\n{table}\n\n{END_MARKER}{after}")


def main():
    """Run the selected benchmarks in the order of their tables."""
    selected_names = sys.argv[1:]
    for marker in START_MARKER.finditer(DOCUMENT_PATH.read_text()):
        name = marker["name"]
        if selected_names and name not in selected_names:
            continue
        table = run_benchmark(name, marker["options"].split())
        print(f"## {name}\n\n{table}\n", flush=True)
        replace_table(marker[0], table)


if __name__ == "__main__":
    main()
