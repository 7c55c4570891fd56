"""From a real table to a learned network: risk factors for heart disease in 1841 car workers.

Usage: python heart.py coronary.csv, from Reinis et al. (1981) as R's bnlearn has it.
"""

import sys

import expfam as ef

workers = ef.scan(sys.argv[1])
# Nothing that a worker does can change his family's history.
into_family = [
    (name, "Family") for name in ("Smoking", "M. Work", "P. Work", "Pressure", "Proteins")
]
fit = ef.BayesNet.learn(workers, forbid=into_family)
model = fit.model
print(*(f"{parent} -> {child}" for parent, child in model.edges), sep="\n")
fit.plot(kind="graph").figure.savefig("heart.png")

high = model.states["Pressure"].index(">140")
for smokes in ("no", "yes"):
    chance = model.infer({"Smoking": smokes}).marginals["Pressure"][high]
    print(f"P(high blood pressure | smoking = {smokes}) = {chance:.3f}")
likeliest = model.infer({"Pressure": ">140"}).most_probable(["M. Work", "P. Work"])
print("The likeliest strenuous work, mental and physical, of a man with it:", likeliest)
