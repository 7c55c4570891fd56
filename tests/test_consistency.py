"""The checks that every fit in the suite passes through can fail."""

import numpy as np
import pytest
from catalogue import UNIVARIATE, each
from consistency import Case, check_loglik, check_mass, total_mass

import expfam as ef


class TooHigh(ef.Normal):
    pass


# Set afterwards, since a class that declared it would be refused.
TooHigh.log_density = lambda self, x: ef.Normal.log_density(self, x) + 1e-4


@each(UNIVARIATE)
def test_the_catalogue_has_a_total_mass_of_one(model):
    assert total_mass(model) == pytest.approx(1, abs=1e-7)


def test_a_wrong_density_is_caught():
    x = np.array([[1.0, 2, 4], [3, 5, 6]])
    # Statistics are no rows, so the suite's own check leaves this fit alone.
    case = Case(TooHigh().fit(TooHigh().stats(x, axis=1)), x, {"axis": 1})
    with pytest.raises(AssertionError, match="logpdf sums to"):
        check_loglik(case)
    with pytest.raises(AssertionError, match="integrates to"):
        check_mass(case)


@pytest.mark.parametrize("angle", [1e10, 1e17, 1e300])
def test_a_huge_angle_has_the_density_of_its_direction(angle):
    model, turned = ef.VonMises(direction=1, kappa=2), np.arctan2(np.sin(angle), np.cos(angle))
    assert model.logpdf(angle) == pytest.approx(model.logpdf(turned), rel=1e-14)
    assert model.cdf(angle) == pytest.approx(model.cdf(turned), rel=1e-13)


def narrow_window(x):
    return np.column_stack([x, (x > 2) & (x < 2 + 1e-7)])


@pytest.mark.parametrize("keys", [[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 1, 1, None, 1]])
def test_a_part_keeps_the_window_that_its_data_showed(keys):
    family, x = ef.Custom(narrow_window, ef.Interval(0, np.inf)), [0.5, 1, 3, 2 + 5e-8] * 2
    rows = {"k": keys, "x": x}
    for model, data in [
        (ef.BayesNet([("k", "x")], {"x": family}), rows),
        (ef.Mixture([ef.PointMass(value=0), family]), [0, *x]),
    ]:
        fit = model.fit(data)
        assert fit.loglik == pytest.approx(fit.model.logpdf(data).sum())
        assert fit.loglik == pytest.approx(family.fit(x).loglik, abs=6)
