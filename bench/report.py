"""The figures of a run, as Markdown and as a chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure
from race import CORES, ROWS, TABLES, shown, times

import expfam as ef

DOCS = Path(__file__).resolve().parents[1] / "docs"
PACKAGES = "numpy scipy pandas polars pyarrow dask scikit-learn statsmodels glum hmmlearn"
PACKAGES += " lifelines surpyval pgmpy pyAgrum pybnesian mcising dwave-samplers"


def ratios():
    timed = [row for row in ROWS if {"ours", "peer"} <= row.seconds.keys()]
    return {row: row.seconds["peer"] / row.seconds["ours"] for row in timed}


def markdown(header, *rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def machine():
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    return (
        f"{CORES} cores of {named[1] if named else platform.machine()}, {platform.system()}, "
        f"the {ef.build_info()['isa']} build, Python {platform.python_version()}.\n"
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES.split())}."
    )


def sections():
    races = [["Workload", "Peer", "Peer's time", "expfam", "Bare read", "Ratio"]]
    for row, ratio in ratios().items():
        seconds = [shown(row.seconds.get(side)) for side in ("peer", "ours", "read")]
        races.append([row.title, row.peer, *seconds, times(ratio)])
    tables = {name: markdown(*rows) for name, rows in {"races": races, **TABLES}.items()}
    return {"machine": machine(), **tables}


def chart():
    """Each workload against its quickest peer, in the order of the table."""
    least = {}
    for row, ratio in ratios().items():
        least[row.title] = min(ratio, least.get(row.title, ratio))
    titles, found = list(least), list(least.values())
    figure = Figure(figsize=(9, 0.8 + 0.2 * len(found)), layout="constrained")
    ax, places = figure.subplots(), range(len(found))
    colours = ["#3182bd" if ratio >= 1 else "#d95f02" for ratio in found]
    bars = ax.barh(places, [ratio - 1 for ratio in found], 0.7, 1, color=colours)
    ax.bar_label(bars, list(map(times, found)), padding=3, fontsize=8)
    ax.set_yticks(places, [title.replace("`", "") for title in titles], fontsize=8)
    ax.set(xscale="log", xlabel="Times faster than the peer", ylim=(len(found) - 0.4, -0.6))
    ax.set_xlim(min(found) / 4, max(found) * 4)
    ax.xaxis.set_major_formatter("{x:g}×")
    return figure


def write(sections):
    """Each section replaces what stands between its two marks."""
    page = DOCS / "benchmarks.md"
    text = page.read_text(encoding="utf-8")
    for name, body in sections.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{mark}{body}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, encoding="utf-8")
    chart().savefig(DOCS / "benchmarks.png", dpi=100)
