"""Results that must be PyTorch's to the last bit: large integers, and which sample is nearest."""

import pytest
import torch
from cairn.export import to_onnx
from torch.nn import functional

from .running import Lambda, run

LARGE = [3_000_000_000, 2**31, 2**32 - 1, 7, -1, 0, -(2**31) - 1, 2**40 + 5, 2**40 + 2**31]
HUGE = [*LARGE, 2**53 + 1, 2**62 + 1, -(2**63) + 1, 2**63 - 1]


def of_integers(a, b):
    divisor = torch.where(b == 0, 7, b)
    return {
        "clamp": a.clamp(min=0),
        "clamp both": a.clamp(-5, 2**33),
        "clamp tensor": a.clamp(max=b),
        "maximum": a.maximum(b),
        "minimum": a.minimum(b),
        "sign": a.sign(),
        "relu": a.relu(),
        "hardtanh": functional.hardtanh(a, -1, 9),
        "max": a.max(),
        "amax": a.amax(1),
        "min": a.min(1).values,
        "argmax": a.argmax(1),
        "cummax": a.cummax(1).values,
        "sort": a.sort(1).values,
        "sum": a.sum(1),
        "sum of all": a.sum(),
        "prod": (a % 2**20 + 1)[:, :3].prod(1),
        "floor_divide": a // divisor,
        "remainder": a % divisor,
        "pow": (a % 5 + 1) ** (b % 27),
        "scatter": a.scatter_reduce(1, b % 3, b, "amax"),
    }


def test_int64_keeps_all_its_bits():
    dice, module = torch.Generator().manual_seed(0), Lambda(of_integers)
    example = tuple(torch.randint(-9, 9, (2, 4, 8), generator=dice))
    model = to_onnx(module, example, dynamic_shapes=(2 * ({1: "n"},),))
    for values in (LARGE, HUGE):
        a, b = torch.tensor(values)[torch.randint(len(values), (2, 4, 33), generator=dice)]
        wanted = of_integers(a, b)
        torch.testing.assert_close(dict(zip(wanted, run(model, a, b), strict=True)), wanted)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("others", "layout", "dtype"),
    [
        ((), torch.contiguous_format, torch.float32),
        ((), torch.contiguous_format, torch.float64),
        ((3,), torch.contiguous_format, torch.float32),
        ((3,), torch.channels_last, torch.float32),
        ((2, 2), torch.contiguous_format, torch.float32),
        ((2, 2), torch.channels_last_3d, torch.float32),
    ],
)
def test_nearest_samples_are_pytorchs(mode, others, layout, dtype):
    def resampled(x):
        x, same = x.contiguous(memory_format=layout), [1.0] * len(others)
        factors = [{"scale_factor": [it, *same]} for it in (1.02, 1.1, 2.1, 3.0, 41.0)]
        sizes = [{"size": [it, *others]} for it in (23, 41, 141)]
        return [functional.interpolate(x, mode=mode, **it) for it in factors + sizes]

    def image(height):
        return torch.randn(1, 4, height, *others, dtype=dtype)

    model = to_onnx(Lambda(resampled), (image(200),), dynamic_shapes=(({2: "height"},),))
    for x in map(image, [*range(1, 64), 122, 123, 500]):
        torch.testing.assert_close(run(model, x), resampled(x), rtol=0, atol=0)
