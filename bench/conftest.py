"""Prints the ratios as a Markdown table, in place of the raw timings."""

import platform

import pytest
from race import CORES, ROWS, TABLES, shown

import expfam as ef


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_quiet = True
    config.option.benchmark_min_rounds = 3
    config.option.benchmark_max_time = 2


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    write(f"\n{CORES} cores, {ef.build_info()['isa']} build, Python {platform.python_version()}\n")
    write("| Workload | Peer | Peer's time | expfam | Bare read | Ratio | Must | Goal |")
    write("|---|---|--:|--:|--:|--:|--:|--:|")
    for row in ROWS:
        if {"ours", "peer"} <= row.seconds.keys():
            ratio = row.seconds["peer"] / row.seconds["ours"]
            times = [shown(row.seconds.get(side)) for side in ("peer", "ours", "read")]
            verdict = f"{ratio:.{1 if ratio < 100 else 0}f}×"
            verdict += " (missed)" if ratio < (row.must or 0) else ""
            targets = ["" if target is None else f"{target:g}×" for target in (row.must, row.goal)]
            write(f"| {' | '.join([row.title, row.peer, *times, verdict, *targets])} |")
    for rows in TABLES.values():
        write("")
        for row in rows:
            write(f"| {' | '.join(row)} |")
