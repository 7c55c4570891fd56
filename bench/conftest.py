"""Prints the tables in place of the raw timings. A whole run also writes them to the manual."""

from pathlib import Path

import pytest
import report


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_quiet = True
    config.option.benchmark_min_rounds = 3
    config.option.benchmark_max_time = 2


def pytest_terminal_summary(terminalreporter, config):
    sections = report.sections()
    terminalreporter.write_line("\n\n".join(["", *sections.values()]))
    whole = [Path(path).name for path in config.args] == ["bench"]
    whole &= "passed" in terminalreporter.stats
    if whole and not {"failed", "error", "skipped", "deselected"} & terminalreporter.stats.keys():
        report.write(sections)
