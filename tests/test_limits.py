"""The stated limits, in a process that may take only 400 MB more than it holds at the start."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.memory, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
CAPPED = """
import resource, sys
import numpy as np, pandas, scipy.stats, expfam as ef

def endless(row, n):
    return np.broadcast_to(row, (n, *np.shape(row)))

x = np.random.default_rng(0).integers(1, 99, 100_000_000, np.uint8)
two = [ef.Normal(mean=30, sd=20), ef.Normal(mean=70, sd=20)]
chain = ef.HMM(two, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
mixture, once = ef.Mixture(two, weights=[0.5, 0.5]), ef.EM(max_iter=1, accelerate=False)
grid = ef.Ising.lattice((60, 60), field=0, coupling=0.3)
words = open("/proc/self/status").read().split()
cap = 1024 * int(words[words.index("VmData:") + 1]) + 400_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for call in sys.argv[1:]:
    try:
        print(type(eval(call)).__name__)
    except Exception as error:
        print(type(error).__name__)
"""
WITHIN = [
    "ef.Gamma().fit(x, workers=2)",
    "chain.unset().fit(x[:8_000_000], start=chain, solver=once, workers=2)",
]
SLOWER_WITHIN = [
    "ef.Normal().fit(x, by=x[::-1], sample_weight=x, workers=2)",
    "ef.MultivariateNormal().fit(x.reshape(10, -1).T, workers=2)",
    "ef.Regression(ef.Normal(), 'y', 'x').fit({'x': x, 'y': x[::-1]}, workers=2)",
    "mixture.unset().fit(x, start=mixture, solver=once, workers=2)",
    "ef.BayesNet([(0, 1)]).fit(x.reshape(-1, 2), workers=2)",
]
BEYOND = [
    "ef.MultivariateNormal().fit(endless(np.ones(100_000), 9))",
    "ef.Gamma().statistic(endless(1.0, 10**10))",
    "ef.Categorical().fit(np.arange(10**5), by=np.arange(10**5))",
    "ef.Gamma().fit(x[:99]).loglik_grid(shape=x[:10**5], scale=x[:10**5])",
    "chain.decode(endless(1.0, 10**10))",
    "chain.unset().fit(endless(1.0, 2 * 10**8), start=chain)",
    "ef.BayesNet([(j, 40) for j in range(40)]).fit(x[:4100].reshape(-1, 41) % 2)",
    "ef.MarkovNet([range(40)]).fit(x[:4000].reshape(-1, 40) % 2)",
    "ef.Ising(10**6).fit(endless(np.ones(10**6), 2))",
    "ef.Ising.lattice((10**6, 10**6), field=0, coupling=1).gibbs(1)",
    "grid.infer()",
    "grid.gibbs(10**10, record=True)",
    "grid.gibbs(1, chains=10**9)",
]


@pytest.mark.parametrize(
    ("within", "beyond"),
    [(WITHIN, BEYOND), pytest.param(SLOWER_WITHIN, [], marks=pytest.mark.sweep)],
)
def test_under_a_cap(within, beyond):
    expected = dict.fromkeys(within, "Fit") | dict.fromkeys(beyond, "TooLargeError")
    command = [sys.executable, "-W", "ignore", "-c", CAPPED, *expected]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    outcomes = dict(zip(expected, found, strict=True))
    assert {call: name for call, name in outcomes.items() if expected[call] not in name} == {}
