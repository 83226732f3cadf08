"""Factorisations and solvers against LAPACK's, at other sizes than the example's."""

import onnxruntime
import pytest
import torch
from cairn.export import UnsupportedOperatorError, to_onnx
from torch import linalg

from .formulas import Formulas
from .running import Lambda, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:.*could not be checked")


def matrices(*shapes, dtype=torch.float32):
    dice = torch.Generator().manual_seed(sum(map(sum, shapes)))
    return tuple(torch.randn(it, generator=dice, dtype=dtype) for it in shapes)


def of_squares(a, b):
    identity = torch.eye(a.shape[-1], dtype=a.dtype)
    positive, heavy = a @ a.mT + identity, a + 6 * identity
    lower, (lu, pivots) = linalg.cholesky(positive), linalg.lu_factor(a)
    return {
        "inv": linalg.inv(a),
        "solve": linalg.solve(a, b),
        "solve right": linalg.solve_ex(a, b.mT, left=False),
        "solve vector": linalg.solve(a, b.sum((0, 2))),
        "solve broadcast": linalg.solve(a.sum(0) + identity, b),
        "det": linalg.det(a),
        "slogdet": linalg.slogdet(a),
        "logdet": a.logdet(),
        "cholesky": lower,
        "cholesky upper": linalg.cholesky_ex(positive.triu(), upper=True),
        "cholesky_solve": torch.cholesky_solve(b, lower),
        "cholesky_inverse": torch.cholesky_inverse(lower.mT, upper=True),
        "lu_solve": linalg.lu_solve(lu, pivots, b, adjoint=True),
        "lu_solve right": linalg.lu_solve(lu, pivots, b.mT, left=False, adjoint=True),
        "triangular": linalg.solve_triangular(heavy, b, upper=True),
        "unit": linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        "matrix_exp": linalg.matrix_exp(a),
        "matrix_power": linalg.matrix_power(heavy, -2),
        "eigvalsh": (linalg.eigvalsh(a), linalg.eigvalsh(a, "U")),
    }


@pytest.mark.skipif(
    onnxruntime.__version__.startswith("1.23."),
    reason="this ONNX Runtime cannot load a product of transposed float64 matrices",
)
def test_square_matrices():
    dtype = torch.float64
    example = matrices((3, 4, 4), (3, 4, 2), dtype=dtype)
    formulas = Formulas(of_squares, example, "bnn bnk")
    for b, n, k in [(2, 1, 1), (1, 2, 3), (5, 7, 1), (2, 16, 9), (0, 3, 2), (2, 0, 2), (2, 3, 0)]:
        inputs = matrices((b, n, n), (b, n, k), dtype=dtype)
        formulas.compare(*inputs, rtol=1e-9, atol=1e-9)
    needs_pivots = torch.tensor([[[1e-20, 1, 0], [1, 1, 0], [0, 0, -2]]], dtype=dtype)
    formulas.compare(needs_pivots, *matrices((1, 3, 2), dtype=dtype))


def of_rectangles(a, b):
    vectors, factors = torch.geqrf(a)
    return {
        "lu": linalg.lu(a),
        "lu_factor": linalg.lu_factor_ex(a),
        "lu_unpack": torch.lu_unpack(*linalg.lu_factor_ex(a)[:2]),
        "qr": linalg.qr(a),
        "complete": linalg.qr(a, "complete"),
        "geqrf": (vectors, factors),
        "ormqr": torch.ormqr(vectors, factors, b, transpose=True),
        "ormqr right": torch.ormqr(vectors, factors, b.mT, left=False, transpose=True),
        "lstsq": linalg.lstsq(a, b).solution,
        **of_any_rank(a),
    }


def of_any_rank(a):
    return {
        "svdvals": linalg.svdvals(a),
        "pinv": linalg.pinv(a),
        "pinv cut": linalg.pinv(a, rtol=0.3),
        "rank": (linalg.matrix_rank(a), linalg.matrix_rank(a, atol=0.7)),
        "nuclear": linalg.matrix_norm(a, "nuc"),
    }


def test_rectangular_matrices():
    dtype = torch.float64
    formulas = Formulas(of_rectangles, matrices((3, 5, 4), (3, 5, 2), dtype=dtype), "bmn bmk")
    for b, m, n in [(2, 1, 1), (1, 2, 7), (3, 9, 2), (2, 6, 6), (1, 23, 17), (2, 1, 5), (0, 3, 2)]:
        inputs = matrices((b, m, n), (b, m, 3), dtype=dtype)
        formulas.compare(*inputs, rtol=1e-9, atol=1e-9)
    # LAPACK reflects no column that has only zeros below the diagonal.
    formulas.compare(matrices((2, 4, 4), dtype=dtype)[0].triu(), *matrices((2, 4, 1), dtype=dtype))


def test_float32():
    for function, shape in [(of_squares, (2, 5, 5)), (of_rectangles, (2, 5, 3))]:
        a, b = matrices(shape, (2, 5, 2))
        Formulas(function, (a, b)).compare(a.flip(1), b, rtol=1e-3, atol=1e-3)


def test_low_ranks_and_extreme_scales():
    def results(a, b):
        shortest = linalg.lstsq(a, b, driver="gelsd")[::2]
        return of_any_rank(a) | {"lstsq": shortest, "qr": linalg.qr(a).R[:, 0]}

    example = matrices((2, 5, 4), (2, 5, 2), dtype=torch.float64)
    formulas = Formulas(results, example, "bmn bmk")
    left, right, b = matrices((2, 9, 2), (2, 2, 6), (2, 9, 1), dtype=torch.float64)
    for a in [left @ right, torch.ones(2, 9, 6).double(), torch.zeros(2, 9, 6).double()]:
        formulas.compare(a, b, rtol=1e-9, atol=1e-9)
    for scale in (1e-200, 1e200):
        formulas.compare(example[0] * scale, example[1], rtol=1e-9, atol=0)


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd", "gelss"])
def test_each_driver_of_lstsq_gives_its_own_results(driver):
    def solved(a, b):
        sides = {"tall": (a, b), "vector": (a, b[..., 0]), "wide": (a[0].T, b[0, :3])}
        return {name: linalg.lstsq(*it, driver=driver) for name, it in sides.items()}

    example = matrices((2, 6, 3), (2, 6, 2))
    Formulas(solved, example).compare(*(it.flip(1) + 1 for it in example))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (linalg.inv, [[1, 2, 3], [4, 5, 6], [7, 8, 9]], "not singular"),
        (lambda a: linalg.solve(a, a[0]), [[1, 2, 0], [2, 4, 0], [0, 0, 1]], "not singular"),
        (lambda a: linalg.tensorinv(a, 1), [[0] * 3] * 3, "inv succeeds"),
        (lambda a: linalg.tensorsolve(a, a[0]), [[0] * 3] * 3, "(singular|succeeds)"),
        (lambda a: linalg.matrix_power(a, -2), [[0] * 3] * 3, "(singular|succeeds)"),
        (lambda a: linalg.lu_factor(a)[0], [[0] * 3] * 3, "not singular"),
        (linalg.cholesky, [[1, 2, 0], [2, 1, 0], [0, 0, 1]], "positive definite"),
        (linalg.cholesky, [[1, 0, 0], [0, 1, 0], [0, 0, 0]], "positive definite"),
        (linalg.svdvals, [[torch.nan] * 3] * 3, "without NaN"),
    ],
)
def test_the_model_fails_where_pytorch_does(function, bad, message):
    formulas = Formulas(lambda a: {"result": function(a)}, (torch.eye(3) + 0.25,))
    with pytest.raises(Exception, match=f"the model requires a .*{message}"):
        formulas(torch.tensor(bad, dtype=torch.float32))


def test_functions_that_report_faults_do_not_fail():
    def reported(a):
        infos = linalg.inv_ex(a).info, linalg.lu_factor_ex(a).info, linalg.cholesky_ex(a)
        return {"info": infos, "slogdet": linalg.slogdet(a), "det": a.double().det()}

    faulty = torch.tensor(
        [[[2.0, 0], [0, 1]], [[1, 2], [2, 4]], [[0, 0], [0, 1]], [[1, 2], [2, 1]]]
    )
    Formulas(reported, (torch.eye(2).repeat(4, 1, 1),)).compare(faulty)


def test_matrices_that_are_always_empty():
    def results(a):
        return {"inv": linalg.inv(a), "det": a.det(), "qr": linalg.qr(a), "pinv": linalg.pinv(a)}

    (a,) = matrices((2, 0, 0), dtype=torch.float64)
    Formulas(results, (a,)).compare(a)


def test_loops_run_inside_functions():
    module, (a,) = torch.nn.Sequential(Lambda(linalg.inv), Lambda(linalg.svdvals)), matrices((3, 3))
    model = to_onnx(module, (a,), export_modules_as_functions=True)
    assert len(model.functions) == 2
    assert_same(model, module, a.flip(0) + 1)


def test_an_infinity_or_nan_gives_no_plausible_inverse():
    formulas = Formulas(lambda a: {"pinv": linalg.pinv(a)}, matrices((3, 3)))
    assert formulas(torch.tensor([1, torch.inf, 1]).diag())["pinv"].isnan().all()
    formulas = Formulas(lambda a: {"inv": linalg.inv(a)}, matrices((3, 3)))
    assert formulas(torch.tensor([1, torch.nan, 1]).diag())["inv"].isnan().all()


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh])
def test_vectors_of_arbitrary_sign_are_refused(function):
    with pytest.raises(UnsupportedOperatorError, match="signs of its vectors are arbitrary"):
        Formulas(lambda a: {"result": function(a)}, matrices((3, 3)))
