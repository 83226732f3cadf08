"""Special functions over their whole domains: against mpmath in float64, and against PyTorch."""

import math

import mpmath
import pytest
import torch
from torch import special

from .formulas import Formulas

TINY = [1e-300, 1e-30, 1e-8, 1e-3]
NEAR = [0.1, 0.4999, 0.5, 0.77, 1 - 1e-9, 1 + 1e-7, 1.3, 1.9999999, 2.05, 2.2, 3.7, 5.2, 5.3, 6.1]
FAR = [7.99, 8.01, 9.99, 10.01, 13.3, 24.6, 25.9, 61.3, 333.7]
POSITIVE = TINY + NEAR + FAR
BOTH = POSITIVE + [-it for it in POSITIVE]
HUGE = [1e4 + 0.25, 1e15, 1e300]
SHARES = [1e-300, 1e-40, 1e-9, 6e-4, 7e-4, 0.1, 0.5 + 1e-9, 0.7, 0.9987, 0.9988, 1 - 1e-15]


def scaled(function, order, sign):
    return lambda x: function(order, x) * mpmath.exp(sign * abs(x))


def quantile(p):
    guess = float(special.ndtri(torch.tensor(float(p), dtype=torch.float64)))
    return mpmath.findroot(lambda z: mpmath.log(mpmath.ncdf(z) / p), (guess, guess * (1 + 1e-9)))


# The function, its true values, and where.
TRUTHS = {
    "lgamma": (torch.lgamma, lambda x: mpmath.loggamma(x).real, BOTH + HUGE),
    "digamma": (torch.digamma, mpmath.digamma, BOTH + HUGE),
    "trigamma": (lambda x: x.polygamma(1), lambda x: mpmath.psi(1, x), [*NEAR, *FAR, -0.3, -7.6]),
    "polygamma": (lambda x: x.polygamma(4), lambda x: mpmath.psi(4, x), [*NEAR, 1e15, -61.3]),
    "zeta": (lambda x: special.zeta(x, 1.5), lambda x: mpmath.zeta(x, 1.5), NEAR[5:] + FAR),
    "erf": (torch.erf, mpmath.erf, BOTH),
    "erfc": (torch.erfc, mpmath.erfc, BOTH),
    "erfcx": (special.erfcx, lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [*POSITIVE, 1e9, -9.9]),
    "erfinv": (torch.erfinv, mpmath.erfinv, [*SHARES, -0.3]),
    "ndtri": (special.ndtri, quantile, SHARES),
    "log_ndtr": (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [*NEAR, -3, -40, -1e5]),
    "i0": (torch.i0, lambda x: mpmath.besseli(0, x), BOTH),
    "i0e": (special.i0e, scaled(mpmath.besseli, 0, -1), BOTH + HUGE[:2]),
    "i1e": (special.i1e, scaled(mpmath.besseli, 1, -1), BOTH + HUGE[:2]),
    "k0": (special.modified_bessel_k0, lambda x: mpmath.besselk(0, x), POSITIVE[::2]),
    "k1e": (special.scaled_modified_bessel_k1, scaled(mpmath.besselk, 1, 1), POSITIVE[::2]),
    "j0": (special.bessel_j0, mpmath.j0, BOTH),
    "j1": (special.bessel_j1, mpmath.j1, BOTH),
    "y0": (special.bessel_y0, lambda x: mpmath.bessely(0, x), POSITIVE[::2]),
    "y1": (special.bessel_y1, lambda x: mpmath.bessely(1, x), POSITIVE[::2]),
    "airy": (special.airy_ai, mpmath.airyai, [it for it in BOTH if abs(it) < 100]),
}
OTHERS = {
    "i1": special.i1,
    "k1": special.modified_bessel_k1,
    "k0e": special.scaled_modified_bessel_k0,
    "ndtr": special.ndtr,
    "spherical": special.spherical_bessel_j0,
    "frexp": torch.frexp,
}


def of_all(x):
    return {name: it[0](x) for name, it in TRUTHS.items()} | {k: f(x) for k, f in OTHERS.items()}


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def exactly(truth, *points):
    with mpmath.workdps(40):
        return doubles([float(truth(*map(mpmath.mpf, it))) for it in zip(*points, strict=True)])


@pytest.fixture(scope="module")
def in_float64():
    return Formulas(of_all, (doubles([0.2, 0.3, 0.6]),), "n")


@pytest.mark.parametrize("name", TRUTHS)
def test_float64_has_twelve_digits(in_float64, name):
    _, truth, points = TRUTHS[name]
    got = in_float64(doubles(points))[name]
    torch.testing.assert_close(got, exactly(truth, points), rtol=1e-12, atol=0)


def test_float32_and_poles_are_pytorchs():
    formulas = Formulas(of_all, (torch.tensor([0.2, 0.3, 0.6]),), "n")
    dice = torch.Generator().manual_seed(0)
    formulas.compare(torch.rand(500, generator=dice) * 40, atol=1e-5)
    formulas.compare(torch.rand(100, generator=dice) * 0.4 - torch.arange(100) % 9 - 0.45)
    formulas.compare(torch.tensor([0.0, -0.0, 1, 2, 1e-30, math.nan]), rtol=1e-5, atol=1e-7)
    formulas.compare(torch.zeros(0))
    edges = torch.tensor([-1, -2, math.inf, -math.inf])
    got, wanted = formulas(edges), of_all(edges)
    # At these, PyTorch gives rounding error for a pole, or NaN for a limit.
    for name in got.keys() - {"trigamma", "polygamma", "zeta"}:
        torch.testing.assert_close(got[name], wanted[name], equal_nan=True, msg=name)
    assert got["trigamma"][:3].tolist() == [math.inf, math.inf, 0]


def test_incomplete_gamma():
    def shares(a, x):
        return {"lower": torch.igamma(a, x), "upper": torch.igammac(a, x)}

    formulas = Formulas(shares, (doubles([1, 2, 3]), doubles([0.5, 4, 3])), "n n")
    sizes = (0.01, 0.5, 3, 9.9, 47, 2000, 9e4, 2e5)
    pairs = [(a, max(a + z * math.sqrt(a), a / 50)) for a in sizes for z in (-6, -1, 0, 0.9, 8)]
    a, x = zip(*pairs, strict=True)
    upper = exactly(lambda a, x: mpmath.gammainc(a, x, regularized=True), a, x)
    got = formulas(doubles(a), doubles(x))
    torch.testing.assert_close(got["upper"], upper, rtol=1e-10, atol=0)
    torch.testing.assert_close(got["lower"], 1 - upper, rtol=1e-10, atol=1e-15)
    edges = doubles([0, 1, -1, 1e12, math.inf])
    formulas.compare(*torch.cartesian_prod(edges, edges).T.contiguous(), rtol=1e-9, atol=1e-9)


def test_polynomials():
    names = [it for it in dir(special) if "polynomial" in it]
    assert len(names) == 12

    def values(x, n):
        return {name: getattr(special, name)(x[:, None], n) for name in names}

    formulas = Formulas(values, (doubles([0.1, 0.5, -0.7]), doubles([2, 3])), "x n")
    degrees = doubles([-2, -0.5, 0, 1, 2.9, 7, 30])
    formulas.compare(doubles([-3, -1, -0.3, 0, 0.6, 1, 11]), degrees, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_neighbours_are_exact(dtype):
    def neighbours(x, y):
        return {"nextafter": torch.nextafter(x[:, None], y), "frexp": torch.frexp(x)}

    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny, 0.3, 1, 1 - info.eps / 2, 8, info.max, math.inf]
    x = torch.tensor([*sizes, *(-it for it in sizes), math.nan], dtype=dtype)
    Formulas(neighbours, (x[3:6], x[2:4]), "x y").compare(x, x, rtol=0, atol=0)


def test_kaiser_windows():
    def windows(x):
        options = [(1, True, 12.0), (2, False, 0.0), (401, True, 12.0), (64, False, 70.0)]
        made = {str(it): torch.kaiser_window(*it) * x for it in options}
        return made | {"signal": torch.signal.windows.kaiser(9, beta=5.0) * x}

    Formulas(windows, (torch.ones(1),)).compare(torch.ones(1), atol=1e-6)
