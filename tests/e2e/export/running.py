"""What the export tests share."""

import numpy as np
import onnx
import onnxruntime
import torch


class Lambda(torch.nn.Module):
    """Calls `function` with the given modules, then the inputs."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def run(model, *inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source)
    feeds = {
        it.name: x.detach().numpy() for it, x in zip(session.get_inputs(), inputs, strict=True)
    }
    return [torch.from_numpy(output) for output in session.run(None, feeds)]


def assert_same(model, module, *inputs):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*inputs))
    expected = [it if torch.is_tensor(it) else torch.tensor(np.array(it)) for it in expected]
    torch.testing.assert_close(run(model, *inputs), expected, rtol=1e-4, atol=1e-4)


def operators(graph):
    return [node.op_type for node in getattr(graph, "graph", graph).node]
