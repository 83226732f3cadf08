import pytest
import torch
from cairn import ops

from .backends import BACKENDS


@pytest.fixture(autouse=True)
def one_thread():
    """Keeps small tests quick on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "cuda" and not ops.have_blocksparse_requirements("cuda"):
        pytest.skip("needs a GPU, and a build with CUDA")
    with BACKENDS[request.param] as chosen:
        yield chosen
