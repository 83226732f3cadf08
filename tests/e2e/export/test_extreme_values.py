"""NaN, infinities, ties and tiny numbers, which the export's own check does not try."""

import math

import pytest
import torch
from torch.nn import functional

from .formulas import Formulas
from .running import operators


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def sprinkled(x, value, share=0.15):
    return x.masked_fill(
        torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) < share, value
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_small_sigmoids_keep_their_digits(dtype):
    def logarithms(x):
        return {
            "log": x.sigmoid().log(),
            "clamped": (x - 1).sigmoid().t().clamp(min=1e-20).log10(),
            "product": ((x / 2).sigmoid() * (x / 3).sigmoid() + 1e-25).log(),
            "quotient": 2 / (x + 1).sigmoid(),
            "root": (x + 2).sigmoid() ** 0.1,
            "inverse root": (x + 3).sigmoid().rsqrt(),
            "normalised": functional.normalize((x / 4 - 5).sigmoid(), dim=0),
            "logit": (x - 2).sigmoid().clamp(max=0.9).logit(),
        }

    formulas = Formulas(logarithms, (noise(2, 3).to(dtype),), ".n")
    formulas.compare(torch.linspace(-80, 80, 642, dtype=dtype).view(2, -1), rtol=1e-5, atol=1e-6)


def test_gates_keep_the_fast_sigmoid():
    def gated(x):
        y = x * (x + 1).sigmoid()
        return {"normalised": y / y.square().mean().sqrt(), "scores": (y @ y.T).exp().log()}

    assert "Reciprocal" not in operators(Formulas(gated, (noise(2, 3),)).model)


def pooled(x):
    return {
        "max": functional.max_pool2d(x, 2),
        "max 1d": functional.max_pool1d(x[0], 3, 2, 1),
        "places": functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        "average": functional.avg_pool2d(x, 3, 2, 1),
        "adaptive": functional.adaptive_avg_pool2d(x, (3, 5)),
        "adaptive max": functional.adaptive_max_pool2d(x, (4, 3), return_indices=True),
        "area": functional.interpolate(x[0], size=4, mode="area"),
    }


def test_a_nan_stays_in_its_pooling_window():
    formulas = Formulas(pooled, (noise(2, 3, 8, 10),), "..hw")
    for x in (noise(2, 3, 13, 7), noise(2, 3, 4, 22)):
        for value, share in [(math.nan, 0.03), (math.nan, 0.5), (math.inf, 0.1), (-math.inf, 0.8)]:
            formulas.compare(sprinkled(x, value, share))


# PyTorch 2.16 gives π here, against its own manual and its earlier versions, which cairn follows.
MINUS_ZERO_HAS_AN_ANGLE = bool(torch.tensor(-0.0).angle())


def ordered(x):
    angle = (x + 0.0 if MINUS_ZERO_HAS_AN_ANGLE else x).angle()
    places = torch.arange(x.shape[1]).expand(x.shape) % 3
    return {
        "argmax": (x.argmax(1), x.argmin(0), x.argmax()),
        "max": x.max(1),
        "sort": (x.sort(dim=1, stable=True), x.sort(dim=0, descending=True, stable=True)),
        "topk": x.topk(2).values,
        "kthvalue": x.kthvalue(2).values,
        "median": (x.median(1), x.median()),
        "nanmedian": (x.nanmedian(1).values, x.nanmedian()),
        "cummax": (x.cummax(1), x.cummin(0)),
        "norm": x.norm(math.inf, 1),
        "scatter": torch.zeros_like(x).scatter_reduce(1, places, x, "amax"),
        "bucketize": torch.bucketize(x, torch.tensor([-1.0, 0, 1])),
        "elementwise": (x.sign(), angle, x.erf(), x.lerp(x.flip(0), 0.75)),
        "log_softmax": x.double().log_softmax(1),
    }


def test_nan_is_ordered_as_in_pytorch():
    formulas = Formulas(ordered, (noise(4, 6),), "mn")
    for x in (noise(7, 5), noise(3, 40).round()):
        formulas.compare(x)
        formulas.compare(sprinkled(x, math.nan))
        formulas.compare(sprinkled(sprinkled(x, math.inf, 0.4), math.nan))
        formulas.compare(sprinkled(x, -math.inf, 0.5))


def test_modes_selections_and_segments():
    def chosen(x, mask):
        lengths = torch.stack([mask.sum() * 0, mask.sum(), (~mask).sum()])
        kinds = ("sum", "mean", "max", "prod")
        return {
            "mode": (x.mode(1), x.long().mode(0, keepdim=True)),
            "masked_select": x[0].masked_select(x > 0),
            "nonzero_static": torch.nonzero_static(x, size=9, fill_value=-7),
            "runs": torch.unique_consecutive(x[:, :1], True, True, dim=0),
            "segments": [torch.segment_reduce(x, it, lengths=lengths) for it in kinds],
            "cov": (torch.cov(x, aweights=x[0].abs() + 1), torch.corrcoef(x + x[:1].cumsum(1))),
        }

    def inputs(rows, columns):
        return noise(rows, columns).round(), noise(rows) > 0

    formulas = Formulas(chosen, inputs(5, 6), "mn m")
    for rows, columns in [(2, 3), (13, 4), (6, 15)]:
        formulas.compare(*inputs(rows, columns))


def test_searches_in_sequences_that_vary():
    def found(rows, x):
        return {
            "rows": torch.searchsorted(rows.sort(1).values, x, right=True),
            "sorter": torch.searchsorted(rows[0], x, sorter=rows[0].argsort()),
            "as given": torch.bucketize(x, rows[1]),
        }

    formulas = Formulas(found, (noise(2, 6), noise(2, 4)), ".n .m")
    for size in (1, 2, 37):
        formulas.compare(noise(2, size).round(), sprinkled(noise(2, 30).round(), math.nan))


def test_combinations():
    def triples(x):
        return {"distinct": torch.combinations(x, 3), "repeating": torch.combinations(x, 2, True)}

    Formulas(triples, (noise(5),)).compare(noise(5).flip(0))


def all_pairs(values, dtype):
    values = torch.tensor(values, dtype=dtype)
    return torch.cartesian_prod(values, values).t().contiguous().unbind()


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], ids=str
)
def test_shifts_by_any_number_of_bits(dtype):
    info = torch.iinfo(dtype)

    def shifts(x, bits):
        return {"left": x << bits, "right": x >> bits, "sign": x >> (info.bits - 1)}

    values = [info.min, info.max, 0, 1, 5, *range(info.bits - 2, info.bits + 2)]
    pairs = all_pairs(values + [-5, -1] * dtype.is_signed, dtype)
    Formulas(shifts, tuple(torch.ones_like(it) for it in pairs)).compare(*pairs)


def test_lengths_and_angles_of_any_size():
    def polar(x, y):
        return {"hypot": torch.hypot(x, y), "atan2": torch.atan2(x, y)}

    values = [0, -0.0, 3e-30, -4e-30, 0.5, -0.5, 3e20, -4e20, math.inf, -math.inf, math.nan]
    pairs = all_pairs(values, torch.float32)
    Formulas(polar, noise(2, len(pairs[0])).unbind()).compare(*pairs, rtol=1e-5, atol=1e-37)


def test_complex_numbers_of_any_size():
    def formulas(x, y):
        z = torch.complex(x, y)
        results = {"quotient": z / torch.complex(y, x), "log": z.log(), "sign": z.sgn()}
        results = {name: torch.view_as_real(it) for name, it in results.items()}
        return results | {"truth": torch.complex(x * 0, y).bool()}

    pairs = all_pairs([3e-30, -4e-30, 0.5, 3e20, -4e20], torch.float32)
    Formulas(formulas, noise(2, len(pairs[0])).unbind()).compare(*pairs)


def test_weight_norm_keeps_an_axis_that_is_counted_from_the_end():
    def norms(v):
        return {str(dim): torch._weight_norm(v, v[:1, :1, :1], dim) for dim in (-3, -2, -1, 1)}

    Formulas(norms, (noise(2, 3, 4),)).compare(noise(2, 3, 4) + 1)


def test_random_integers_of_a_wide_range_use_their_low_bits():
    def draws(x):
        return {"drawn": torch.randint(2**31, x.shape)}

    drawn = Formulas(draws, (noise(5000),), verify=False)(noise(5000))["drawn"]
    assert len(set((drawn[drawn > 2**30] % 16).tolist())) == 16
