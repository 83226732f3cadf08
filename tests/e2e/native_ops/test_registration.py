"""What every operator owes PyTorch: a true schema, shapes, and gradients."""

import pytest
import torch
from cairn import ops
from torch.utils import _pytree as pytree

from .backends import assert_identical
from .samples import samples

NAMES = list(samples())
DIFFERENTIABLE = [name for name in NAMES if hasattr(torch.ops.cairn, f"_{name}_backward")]
MASKS = ("i", "index", "src_mask")


def trainable(name):
    """The sample's arguments, with gradients asked of all that can have one."""

    def leaf(tensor):
        wanted = tensor.is_floating_point() and name in DIFFERENTIABLE
        return tensor.clone().requires_grad_(wanted)

    arguments = samples()[name].items()
    return [v if k in MASKS else pytree.tree_map_only(torch.Tensor, leaf, v) for k, v in arguments]


def test_every_operator_has_a_sample():
    registered = {
        name[7:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("cairn::")
    }
    assert {name for name in registered if not name.startswith("_")} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name):
    report = torch.library.opcheck(getattr(torch.ops.cairn, name).default, tuple(trainable(name)))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_finite_differences_and_repeat_exactly(name):
    values, structure = pytree.tree_flatten(trainable(name))
    inputs = [value for value in values if torch.is_tensor(value) and value.requires_grad]

    def run():
        return pytree.tree_leaves(getattr(torch.ops.cairn, name)(*structure.unflatten(values)))

    results = run()
    upstream = [torch.randn(result.shape) * result.requires_grad for result in results]

    def total(results):
        return sum((r.double() * u).sum() for r, u in zip(results, upstream, strict=True))

    gradients = torch.autograd.grad(total(results), inputs, retain_graph=True)
    assert_identical(torch.autograd.grad(total(results), inputs, retain_graph=True), gradients)
    for tensor, gradient in zip(inputs, gradients, strict=True):
        assert_identical(
            torch.autograd.grad(total(results), tensor, retain_graph=True)[0], gradient
        )
    for tensor, gradient in zip(inputs, gradients, strict=True):
        direction, step, sides = torch.randn_like(tensor), 1e-3, []
        for move in (step, -2 * step, step):
            tensor.data += move * direction
            sides.append(total(run()).item())
        slope = (sides[0] - sides[1]) / (2 * step)
        assert slope == pytest.approx((gradient * direction).sum().item(), rel=2e-3, abs=2e-3)


def test_a_forward_mode_derivative_is_an_error():
    z, *rest = trainable("lstm")
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda z: ops.lstm(z, *rest)[0], (z.detach(),), (torch.ones_like(z),))


def test_a_second_derivative_is_an_error():
    z, *rest = trainable("lstm")
    (gradient,) = torch.autograd.grad(ops.lstm(z, *rest)[0].sum(), z, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        gradient.sum().backward()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = ops.LSTM(3, 4, bidirectional=True)
        self.cell = ops.NativeLstm2(n_hidden=2, step=-1)

    def forward(self, x, lengths, targets, counts):
        mask = torch.arange(x.shape[0])[:, None] < lengths
        y, _ = self.layer(x, lengths)
        chunks, index = ops.chunk(y, mask, 4, 2)
        y, _, _ = ops.unchunk(self.cell(chunks, index)[0], index, 4, 2, x.shape[0], x.shape[1])
        return ops.ctc_loss(y, lengths, True, targets, counts), ops.edit_distance(
            targets, counts, targets, counts // 2
        )


def test_a_model_survives_export_at_other_sizes(tmp_path):
    def inputs(frames, batch):
        return (
            torch.randn(frames, batch, 3),
            torch.full([batch], frames - 1),
            torch.zeros(batch, 2).int(),
            torch.full([batch], 2),
        )

    model, free = Model(), torch.export.Dim.DYNAMIC
    sizes = ({0: free, 1: free}, {0: free}, {0: free}, {0: free})
    torch.export.save(
        torch.export.export(model, inputs(9, 3), dynamic_shapes=sizes), tmp_path / "m.pt2"
    )
    program, other = torch.export.load(tmp_path / "m.pt2"), inputs(14, 5)
    assert "cairn.lstm2.default" in str(program.graph)
    assert_identical(program.module()(*other), model(*other))
