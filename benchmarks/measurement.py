"""Timers and Markdown table output for the benchmarks."""

import time


def measure_cpu_time(function, *args):
    """Return the CPU seconds that this process spends in `function(*args)`."""
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def measure_wall_time(function, *args):
    """Return the wall-clock seconds that `function(*args)` takes."""
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def print_row(*cells):
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles, align_right=False):
    """Print the header of a Markdown table. `align_right` applies to all columns but the first."""
    print_row(*titles)
    separators = ["---"] + ["--:" if align_right else "---"] * (len(titles) - 1)
    print(f"|{'|'.join(separators)}|")
