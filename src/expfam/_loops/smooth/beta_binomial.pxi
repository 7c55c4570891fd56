# The beta-binomial's log mass, on the axes of log a and log b.

cdef struct BetaBinomial:
    double trials, a, b
    # What the rows share: the terms of a, b, their sum and the trials.
    double constant, a_gap, b_gap, a_slope, b_slope, total_bend


cdef BetaBinomial beta_binomial_at(double trials, double a, double b) noexcept nogil:
    cdef double total = a + b
    cdef Psi of_a = psi_of(a), of_b = psi_of(b)
    cdef Psi before = psi_of(total), after = psi_of(total + trials)
    cdef double constant = (gamma_peak_of(a) + gamma_peak_of(b) - gamma_peak_of(total)
                            + gamma_peak_of(total + trials)
                            - lane(pack_poisson_peak(splat(trials)), 0))
    # trigamma(total) - trigamma(total + trials), in a form that does not cancel.
    cdef double total_bend = (before.slope + (trials - total * after.slope) / (total + trials)
                              ) / total
    return BetaBinomial(trials, a, b, constant, of_a.gap - before.gap + after.gap,
                        of_b.gap - before.gap + after.gap, of_a.slope, of_b.slope, total_bend)


cdef inline Jet beta_binomial_law(Pack x, const BetaBinomial* law) noexcept nogil:
    """As peaks less divergences from the posterior mean, so that large counts cancel nothing."""
    cdef double a = law.a, b = law.b, n = law.trials
    cdef Pack y = n - x, pooled = splat(a + b + n)
    cdef Pack p = (a + x) / pooled, q = (b + y) / pooled
    cdef Pack surprise = (b * x - a * y) / pooled  # x - n p
    cdef LogRatio a_ratio = pack_log_ratio((a + b) * p, splat(a), surprise / splat(a))
    cdef LogRatio b_ratio = pack_log_ratio((a + b) * q, splat(b), -surprise / splat(b))
    cdef GammaTerms of_a = gamma_terms(a + x), of_b = gamma_terms(b + y)
    cdef Jet jet = constant_jet(
        law.constant - of_a.peak - of_b.peak + pack_poisson_peak(x) + pack_poisson_peak(y)
        - a * a_ratio.shortfall - b * b_ratio.shortfall
        - pack_poisson_divergence(x, n * p, surprise) - pack_poisson_divergence(y, n * q, -surprise)
    )
    jet.slope[0] = a * (a_ratio.log + law.a_gap - of_a.gap)
    jet.slope[1] = b * (b_ratio.log + law.b_gap - of_b.gap)
    jet.bend[0] = jet.slope[0] + a * ((a * of_a.slope - x) / (a + x) - law.a_slope
                                      + a * law.total_bend)
    jet.bend[1] = splat(a * b * law.total_bend)
    jet.bend[2] = jet.slope[1] + b * ((b * of_b.slope - y) / (b + y) - law.b_slope
                                      + b * law.total_bend)
    return jet


@cython.ufunc
cdef double beta_binomial_log_mass(double x, double trials, double a, double b) noexcept nogil:
    """For a whole x from 0 to the trials."""
    if not (0 <= x <= trials and positive_finite(a) and positive_finite(b)):
        return NAN
    cdef BetaBinomial law = beta_binomial_at(trials, a, b)
    return lane(beta_binomial_law(splat(x), &law).value, 0)
