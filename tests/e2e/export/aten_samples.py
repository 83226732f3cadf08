"""Random arguments for ATen operators. A draw that PyTorch refuses is drawn again."""

import math
import random

import torch

FLOATS = [torch.float32] * 3 + [torch.float64, torch.float16]
INTEGERS = [torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
ANY = [*FLOATS, torch.float32, *INTEGERS, torch.bool]
SAMPLES = {}


class Draw(random.Random):
    def shape(self, least=0, most=4, smallest=1):
        return [self.randint(smallest, 5) for _ in range(self.randint(least, most))]

    def tensor(self, shape=None, dtypes=ANY):
        shape = self.shape() if shape is None else shape
        dtype = self.choice(dtypes) if isinstance(dtypes, list) else dtypes
        generator = torch.Generator().manual_seed(self.getrandbits(32))
        if dtype.is_floating_point or dtype.is_complex:
            return torch.randn(shape, generator=generator, dtype=dtype) * 2
        low, high = {torch.bool: (0, 2), torch.uint8: (0, 9)}.get(dtype, (-9, 9))
        return torch.randint(low, high, shape, generator=generator).to(dtype)

    def real(self, *shape):
        return self.tensor(shape, torch.float32)

    def like(self, x, shape=None):
        return self.tensor(x.shape if shape is None else shape, x.dtype)

    def broadcastable(self, shape):
        return [self.choice([n, n, 1]) for n in shape[self.randint(0, len(shape)) :]]

    def several(self, count, dtypes=ANY):
        shape = self.shape()
        return [self.tensor(self.broadcastable(shape), dtypes) for _ in range(count)]

    def index(self, shape, size, least=0):
        values = [self.randrange(least, size) for _ in range(math.prod(shape))]
        return torch.tensor(values, dtype=torch.int64).reshape(shape)

    def number(self):
        return self.choice([2, 3, -3, 1, 0.5, -1.75])

    def flag(self):
        return self.random() < 0.5

    def axis(self, x):
        return self.randrange(-max(x.ndim, 1), max(x.ndim, 1))

    def axes(self, x):
        chosen = self.sample(range(x.ndim), self.randint(min(1, x.ndim), x.ndim))
        return [axis - self.choice([0, x.ndim]) for axis in chosen]

    def ints(self, count, least, most):
        return [self.randint(least, most) for _ in range(count)]

    def image(self, axes, batched=None):
        batch = [2] if (self.flag() if batched is None else batched) else []
        return self.tensor(
            [*batch, 3, *self.ints(axes, 4, 9)], [torch.float32] * 3 + [torch.float64]
        )


def sample(names, draw=None):
    """`draw` returns the arguments, of which a last dict holds those given by name."""
    if draw is None:
        return lambda function: sample(names, function)
    SAMPLES.update(dict.fromkeys(names.split(), draw))


def on(names, rest, least=0, dtypes=ANY):
    """For operators on one tensor, whose other arguments `rest` draws."""
    sample(names, lambda r: (x := r.tensor(r.shape(least), dtypes), *rest(r, x)))


def nonzero(x):
    return torch.where(x == 0, torch.ones_like(x), x)


on(
    "abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp expm1 floor log log10 "
    "log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh "
    "trunc alias clone nonzero any all prod sum mean max min exp2 erfc frac signbit square silu "
    "mish selu hardswish hardsigmoid softplus log_sigmoid celu relu6 median sym_numel "
    "sym_storage_offset sym_is_contiguous",
    lambda r, x: (),
)
sample("isnan isinf isfinite", lambda r: (r.tensor().clamp(min=-1).log1p(),))
sample(
    "add.Tensor sub.Tensor mul.Tensor div.Tensor eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor "
    "ge.Tensor maximum minimum atan2 logical_and logical_or logical_xor bitwise_and.Tensor "
    "bitwise_or.Tensor bitwise_xor.Tensor logaddexp hypot copysign.Tensor rsub.Tensor",
    lambda r: r.several(2),
)
on(
    "mul.Scalar div.Scalar eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar fill.Scalar "
    "full_like bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar fmod.Scalar leaky_relu "
    "remainder.Scalar clamp_min clamp_max",
    lambda r, x: (abs(r.number()) if x.dtype == torch.uint8 else r.number(),),
)
on("add.Scalar sub.Scalar rsub.Scalar", lambda r, x: (r.number(), r.choice([1, 2, -3])))
sample("fmod.Tensor remainder.Tensor floor_divide", lambda r: map(nonzero, r.several(2)))
ROUNDINGS = [{"rounding_mode": mode} for mode in ("floor", "floor", "trunc", None)]
EXACT = [torch.float32, torch.float64, *INTEGERS]
sample("div.Tensor_mode", lambda r: (*map(nonzero, r.several(2, EXACT)), r.choice(ROUNDINGS)))
on("div.Scalar_mode", lambda r, x: (r.number(), r.choice(ROUNDINGS)), dtypes=EXACT)
sample("pow.Tensor_Tensor", lambda r: ((xs := r.several(2, EXACT))[0], xs[1].abs() % 3))
on("pow.Tensor_Scalar", lambda r, x: (r.choice([0, 1, 2, 3, 0.5, -1.5]),))
sample("pow.Scalar", lambda r: (r.choice([2, 0.5]), r.tensor().abs()))
on("clamp", lambda r, x: r.choice([(0, 3), (None, 1.5), (1, None), (3, 1)]))
sample("clamp.Tensor", lambda r: r.several(r.randint(2, 3)))
sample("where.self", lambda r: ((xs := r.several(3))[0] > 0, *xs[1:]))
on("masked_fill.Scalar", lambda r, x: (r.tensor(r.broadcastable(x.shape), torch.bool), 2))
on("hardtanh", lambda r, x: (r.choice([0, -2]), 3))
on("elu", lambda r, x: r.choice([(), (0.5,), (0.5, 2, 3)]))
on("gelu", lambda r, x: ({"approximate": r.choice(["none", "tanh"])},))
on("_softmax _log_softmax", lambda r, x: (r.axis(x), False))
on("native_dropout", lambda r, x: (0.5, False), dtypes=FLOATS)

on("sum.dim_IntList mean.dim amax amin any.dims logsumexp", lambda r, x: (r.axes(x), r.flag()))
on("any.dim all.dim prod.dim_int max.dim min.dim", lambda r, x: (r.axis(x), r.flag()))
on("argmax argmin", lambda r, x: (r.choice([r.axis(x), None]), r.flag()))
on(
    "cumsum cumprod cummax cummin logcumsumexp sym_size.int sym_stride.int",
    lambda r, x: (r.axis(x),),
)
on("var.dim std.dim", lambda r, x: (r.axes(x), r.flag(), r.flag()))
on("var.correction var_mean.correction", lambda r, x: (r.axes(x), {"correction": r.randint(0, 2)}))
on("linalg_vector_norm", lambda r, x: (r.choice([0, 1, 2, 3, math.inf]), r.axes(x), r.flag()))
WITHOUT_TIES = [torch.float32, torch.float64]
on("sort", lambda r, x: (r.axis(x), r.flag()), dtypes=WITHOUT_TIES)
on("sort.stable", lambda r, x: ({"stable": True, "dim": r.axis(x), "descending": r.flag()},))
on("topk kthvalue", lambda r, x: (r.randint(1, 3), r.axis(x), r.flag()), dtypes=WITHOUT_TIES)


def typed(r):
    return {"dtype": r.choice(ANY)}


on("_to_copy", lambda r, x: (typed(r),), dtypes=INTEGERS)
on("copy", lambda r, x: (r.tensor(r.broadcastable(x.shape), INTEGERS),))
sample(
    "_local_scalar_dense",
    lambda r: (r.tensor([1] * r.randint(0, 2), [torch.int64, torch.float32]),),
)
sample("full", lambda r: (r.shape(), abs(r.number()), r.choice([{}, typed(r)])))
sample("scalar_tensor", lambda r: (abs(r.number()), typed(r)))
sample("arange.start_step", lambda r: (r.number(), r.number() * 7, r.choice([1, -2, 0.3])))
sample("linspace", lambda r: (r.number(), r.number(), r.randint(1, 9)))
sample(
    "hann_window.periodic hamming_window.periodic blackman_window.periodic",
    lambda r: (r.randint(1, 9), r.flag()),
)
sample("rand randn empty.memory_format", lambda r: (r.shape(), {"dtype": r.choice(FLOATS)}))
sample("empty_strided", lambda r: ([2, 3], [1, 2], typed(r)))
sample("randperm", lambda r: (r.randint(1, 9),))

on("view", lambda r, x: ([*r.sample(list(x.shape), x.ndim)[1:], -1],))
on("resize", lambda r, x: (r.sample(list(x.shape), x.ndim)[1:],))
on("permute", lambda r, x: (r.sample(range(-x.ndim, 0), x.ndim),))
on("squeeze.dim unsqueeze", lambda r, x: (r.axis(x),))
on("squeeze.dims flip", lambda r, x: (r.axes(x),))
on("expand", lambda r, x: ([2, *(3 if n == 1 else r.choice([n, -1]) for n in x.shape)],))
on("repeat", lambda r, x: (r.ints(x.ndim + r.flag(), 1, 3),))
on("roll", lambda r, x: (r.ints(len(axes := r.axes(x)), -7, 7), axes))
on("select.int", lambda r, x: (r.axis(x), r.randint(-3, 3)))
on("diagonal", lambda r, x: (r.randint(-2, 2), r.axis(x), r.axis(x)), 2)
on("tril triu", lambda r, x: (r.randint(-2, 2),), 2)
on("unfold", lambda r, x: (r.axis(x), r.randint(1, 3), r.randint(1, 2)))
on("as_strided", lambda r, x: (r.ints(2, 1, 3), r.ints(2, 0, 3), r.choice([None, 2])), 2)
on("split.Tensor chunk", lambda r, x: (r.randint(1, 3), r.axis(x)))
on("split_with_sizes", lambda r, x: ([1, x.shape[axis := r.axis(x)] - 1], axis), 1)
sample("cat stack", lambda r: ([x := r.tensor(), r.tensor(x.shape), r.like(x)], r.axis(x)))
on("constant_pad_nd", lambda r, x: (r.ints(2 * r.randint(1, x.ndim), -1, 3), r.choice([0, 2])), 1)


def bounds(r, x):
    return r.axis(x), r.choice([None, 1, -2, 9]), r.choice([None, 3, -1, 99]), r.randint(1, 2)


on("slice.Tensor", bounds)
on("slice_scatter", lambda r, x: (r.like(torch.ops.aten.slice(x, *(at := bounds(r, x)))), *at))
on("select_scatter", lambda r, x: (r.like(x.select(*(at := (r.axis(x), r.randint(-2, 2))))), *at))
on("diagonal_scatter", lambda r, x: (r.like(x.diagonal(at := r.randint(-1, 1))), at), 2)
on("masked_scatter", lambda r, x: (r.tensor(r.broadcastable(x.shape), torch.bool), r.like(x)))
on("masked_select", lambda r, x: (r.tensor(r.broadcastable(x.shape), torch.bool),))
on("index_select", lambda r, x: (axis := r.axis(x), r.index([3], x.shape[axis])), 1)
on("index_add", lambda r, x: (0, r.index([3], len(x)), r.like(x, [3, *x.shape[1:]])), 1)
sample("embedding", lambda r: (r.tensor([5, 3], FLOATS), r.index(r.shape(), 5)))
sample("bucketize.Tensor", lambda r: (r.tensor(), r.real(5).sort()[0], {"right": r.flag()}))
sample("repeat_interleave.Tensor", lambda r: (r.index([5], 4),))
on("_unique2", lambda r, x: (True, True, True))
sample("unique_consecutive", lambda r: (r.index([9], 3), r.flag(), r.flag()))


def places(r, x, unique=False):
    axis = r.axis(x)
    shape = [r.randint(1, n) for n in x.shape]
    index = r.real(*shape).argsort(axis) if unique else r.index(shape, x.shape[axis])
    return axis, index


on("gather", places, 1)
on("scatter.src", lambda r, x: (*places(r, x, True), r.like(x)), 1)
on("scatter.value", lambda r, x: (*places(r, x), 1), 1)
on("scatter_add", lambda r, x: (*places(r, x), r.like(x)), 1)
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]
on(
    "scatter_reduce.two",
    lambda r, x: (*places(r, x), r.like(x), r.choice(REDUCTIONS), {"include_self": r.flag()}),
    1,
    [torch.float32, torch.int64],
)


def indices(r, x):
    if r.random() < 0.3:
        first = r.randrange(x.ndim)
        return [None] * first + [r.tensor(x.shape[first : first + r.randint(1, 2)], torch.bool)]
    shape = r.shape(0, 2)
    chosen = [r.index(r.broadcastable(shape), n, -n) if r.flag() else None for n in x.shape]
    return chosen if any(it is not None for it in chosen) else indices(r, x)


on("index.Tensor", lambda r, x: (indices(r, x),), 1)


@sample("index_put")
def _(r):
    x = r.tensor(r.shape(1))
    at, accumulate = indices(r, x), r.flag()
    shape = r.broadcastable(torch.ops.aten.index(x, at).shape)
    # Which of two writes to one place wins is not defined.
    read = torch.ops.aten.index(torch.arange(x.numel()).view(x.shape), at)
    repeats = read.unique().numel() < read.numel()
    return x, at, r.like(x, shape), accumulate or repeats


@sample("_embedding_bag")
def _(r):
    mode, offsets = r.randint(0, 2), torch.tensor([0, 2, 2, 5, 7])
    weights = r.real(7) if mode == 0 and r.flag() else None
    return (
        r.real(5, 3),
        r.index([7], 5),
        offsets,
        False,
        mode,
        False,
        weights,
        r.flag(),
        r.choice([-1, 2]),
    )


sample(
    "embedding_dense_backward",
    lambda r: (r.real(2, 4, 3), r.index([2, 4], 5), 5, r.choice([-1, 2]), r.flag()),
)
sample("mm", lambda r: (x := r.tensor([3, 4]), r.like(x, [4, 2])))
sample("bmm", lambda r: (x := r.tensor([2, 3, 4]), r.like(x, [2, 4, 2])))
sample("matmul", lambda r: (r.real(*r.shape(0, 3), 4), r.real(*r.choice([[4], [4, 2], [1, 4, 2]]))))
sample("linear", lambda r: (r.real(*r.shape(0, 3), 4), r.real(3, 4), r.choice([r.real(3), None])))
sample(
    "addmm",
    lambda r: (
        r.real(*r.broadcastable([3, 2])),
        r.real(3, 4),
        r.real(4, 2),
        {"beta": r.choice([0, 1, 2]), "alpha": r.number()},
    ),
)
sample(
    "_cdist_forward",
    lambda r: (r.real(2, 3, 4), r.real(1, 5, 4), r.choice([0, 1, 2, 3, math.inf]), None),
)
sample("_pdist_forward", lambda r: (r.real(4, 3), r.choice([1, 2, 1.5])))


@sample("einsum")
def _(r):
    equation = r.choice(
        ["bhtd,rhd->bhtr", "ij,jk->ki", "ij,ij->i", "abc,cd,d->ba", "ii->i", "abk,cdk->cadb"]
    )
    sizes = {letter: r.randint(2, 4) for letter in equation}
    return equation, [r.real(*map(sizes.get, term)) for term in equation.split("->")[0].split(",")]


sample("fmax fmin", lambda r: [x.log() for x in r.several(2, WITHOUT_TIES)])
on("histc", lambda r, x: (r.randint(1, 7), *r.choice([(0, 0), (-1, 2)])), dtypes=WITHOUT_TIES)
on("put", lambda r, x: (r.index([3], x.numel()), r.like(x, [3]), True), dtypes=EXACT)
on("rrelu", lambda r, x: (0.1, 0.4))
on("fake_quantize_per_tensor_affine", lambda r, x: (0.3, 2, -5, 5), dtypes=[torch.float32])
sample("kaiser_window.beta", lambda r: (r.randint(1, 9), r.flag(), r.uniform(0, 20)))
sample("bartlett_window.periodic", lambda r: (r.randint(1, 9), r.flag()))
sample("fft_fftfreq fft_rfftfreq", lambda r: (r.randint(1, 9), 0.25))


def convolution(r):
    axes, transposed, groups = r.randint(1, 3), r.flag(), r.choice([1, 3])
    x = r.image(axes, batched=True)
    weight = r.like(x, ([3, 2] if transposed else [6, 3 // groups]) + r.ints(axes, 1, 3))
    stride, padding, dilation = r.ints(axes, 1, 2), r.ints(axes, 0, 2), r.ints(axes, 1, 2)
    extra = [r.randrange(it) * transposed for it in stride]
    bias = r.choice([None, r.like(x, [2 * groups if transposed else 6])])
    return x, weight, bias, stride, padding, dilation, transposed, extra, groups


def backward(name, forward, draw, rest):
    """`rest` gives the arguments after the gradient, from the forward pass's and its results."""

    @sample(name)
    def _(r):
        arguments = draw(r)
        results = getattr(torch.ops.aten, forward)(*arguments)
        return r.like(results[0] if isinstance(results, tuple) else results), *rest(
            arguments, results
        )


def window(r, axes):
    return r.image(axes), r.ints(axes, 2, 3), r.choice([[], r.ints(axes, 1, 3)]), r.ints(axes, 0, 1)


for n in (1, 2, 3):
    sample(
        f"avg_pool{n}d",
        lambda r, n=n: (*window(r, n), r.flag(), r.flag(), *[r.choice([None, 3])][: n - 1]),
    )
    sample(f"max_pool{n}d_with_indices", lambda r, n=n: (*window(r, n), r.ints(n, 1, 2), r.flag()))
    sample(
        f"{'_' * (n > 1)}adaptive_avg_pool{n}d adaptive_max_pool{n}d",
        lambda r, n=n: (r.image(n), r.ints(n, 1, 6)),
    )
    sample(
        f"reflection_pad{n}d replication_pad{n}d", lambda r, n=n: (r.image(n), r.ints(2 * n, -1, 3))
    )


def resized(r, axes):
    factors = [r.choice([2.0, 3.0, 0.7, 1.5]) for _ in range(axes)]
    return r.choice([(r.ints(axes, 1, 12), None), (None, factors), (None, [2.0] * axes)])


for name, n in {"linear1d": 1, "bilinear2d": 2, "bicubic2d": 2, "trilinear3d": 3}.items():
    sample(
        f"upsample_{name}.vec",
        lambda r, n=n: (r.image(n, True), (to := resized(r, n))[0], r.flag(), to[1]),
    )
    sample(
        f"upsample_nearest{n}d.vec _upsample_nearest_exact{n}d.vec",
        lambda r, n=n: (r.image(n, True), *resized(r, n)),
    )
sample(
    "grid_sampler_2d",
    lambda r: (
        r.real(2, 3, 4, 5),
        r.real(2, 3, 3, 2) / 2,
        r.randint(0, 2),
        r.randint(0, 2),
        r.flag(),
    ),
)
sample(
    "im2col",
    lambda r: (r.image(2), r.ints(2, 1, 3), r.ints(2, 1, 2), r.ints(2, 0, 1), r.ints(2, 1, 2)),
)


@sample("col2im")
def _(r):
    x, *options = SAMPLES["im2col"](r)
    return torch.ops.aten.im2col(x, *options), list(x.shape[-2:]), *options


def affine(r, x, shape):
    return r.choice([(None, None), (r.like(x, shape), r.like(x, shape))])


def layer_norm(r, plain=True):
    x = r.tensor(r.shape(1, 4, 3), WITHOUT_TIES)
    shape = list(x.shape[r.randrange(x.ndim) :])
    return x, shape, *(affine(r, x, shape) if plain else (r.like(x, shape), r.like(x, shape))), 1e-3


def group_norm(r):
    x = r.tensor([2, 6, *r.shape(1, 2, 2)], WITHOUT_TIES)
    return x, r.like(x, [6]), r.like(x, [6]), 2, 6, x[0, 0].numel(), r.choice([1, 2, 6]), 1e-3


def batch_norm(r):
    x = r.tensor([4, 3, *r.shape(0, 2)], WITHOUT_TIES)
    return x, *affine(r, x, [3]), r.like(x, [3]), r.like(x, [3]).abs()


ALL = [True] * 3
sample("convolution", convolution)
sample("native_layer_norm", layer_norm)
sample("native_group_norm", group_norm)
sample(
    "_native_batch_norm_legit _native_batch_norm_legit_functional",
    lambda r: (*batch_norm(r), r.flag(), 0.1, 1e-3),
)
sample("_native_batch_norm_legit_no_training", lambda r: (*batch_norm(r), 0.1, 1e-3))
sample("_native_batch_norm_legit.no_stats", lambda r: (*batch_norm(r)[:3], True, 0.1, 1e-3))
backward(
    "convolution_backward",
    "convolution",
    convolution,
    lambda a, y: (*a[:2], [y.shape[1]], *a[3:], ALL),
)
backward(
    "native_layer_norm_backward",
    "native_layer_norm",
    lambda r: layer_norm(r, False),
    lambda a, y: (*a[:2], *y[1:], *a[2:4], ALL),
)
backward(
    "native_group_norm_backward",
    "native_group_norm",
    group_norm,
    lambda a, y: (a[0], *y[1:], a[1], *a[3:7], ALL),
)
backward("avg_pool2d_backward", "avg_pool2d", SAMPLES["avg_pool2d"], lambda a, y: a)
backward(
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool2d",
    SAMPLES["_adaptive_avg_pool2d"],
    lambda a, y: a[:1],
)
backward(
    "max_pool2d_with_indices_backward",
    "max_pool2d_with_indices",
    SAMPLES["max_pool2d_with_indices"],
    lambda a, y: (*a, y[1]),
)

COMPLEX = [torch.complex64, torch.complex128]
on(
    "_fft_r2c",
    lambda r, x: (sorted(it % x.ndim for it in r.axes(x)), r.randint(0, 2), r.flag()),
    1,
    WITHOUT_TIES,
)
on(
    "_fft_c2c",
    lambda r, x: (sorted(it % x.ndim for it in r.axes(x)), r.randint(0, 2), r.flag()),
    1,
    COMPLEX,
)
on(
    "fft_rfft fft_irfft fft_fft fft_ifft",
    lambda r, x: (r.choice([None, 4, 7]), r.axis(x), r.choice([None, "ortho", "forward"])),
    1,
    [torch.float32, torch.complex64],
)


@sample("_fft_c2r")
def _(r):
    x = r.tensor(r.shape(1, 3, 2), WITHOUT_TIES)
    axes = list(range(r.randrange(x.ndim), x.ndim))
    return torch.fft.rfftn(x, dim=axes).contiguous(), axes, r.randint(0, 2), x.shape[-1]


@sample("scaled_dot_product_attention")
def _(r):
    heads = r.choice([2, 4])
    allowed = r.tensor(r.choice([[3, 5], [2, 1, 3, 5]]), torch.bool)
    allowed[..., 1, :] = False
    mask = r.choice([None, allowed, allowed.float().log()])
    options = {"scale": r.choice([None, 0.3]), "enable_gqa": heads == 2}
    causal = mask is None and r.flag()
    return (
        r.real(2, 4, 3, 6),
        r.real(2, heads, 5, 6),
        r.real(2, heads, 5, 6),
        mask,
        0.0,
        causal,
        options,
    )
