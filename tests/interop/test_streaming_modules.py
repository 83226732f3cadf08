"""to_streaming_onnx on modules of torchaudio and transformers, as they are."""

import numpy as np
import onnxruntime
import pytest
import torch
from cairn.export import to_streaming_onnx
from streams import first_states

torchaudio = pytest.importorskip("torchaudio")
transformers = pytest.importorskip("transformers")


def test_emformer():
    torch.manual_seed(0)
    module = torchaudio.models.Emformer(
        8, 2, 16, 1, 4, left_context_length=6, right_context_length=2, max_memory_size=2
    ).eval()
    model = to_streaming_onnx(
        module,
        (torch.randn(2, 22, 8), torch.tensor([22, 22])),
        ({0: "batch", 1: "time"}, {0: "batch"}),
        step=module.infer,
        chunk_size=4,
        lookahead=2,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x, states, outputs = torch.randn(1, 42, 8), first_states(session), []
    for start in range(0, 40, 4):
        given = {"input": x[:, start : start + 6].numpy(), "lengths": [6]}
        output, _, *following = session.run(None, given | states)
        outputs.append(output)
        states = dict(zip(states, following, strict=True))
    expected = module(x, torch.tensor([42]))[0].detach()
    np.testing.assert_allclose(np.concatenate(outputs, 1), expected, atol=1e-4)


def test_a_decoder_with_its_keys_and_values():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    module = transformers.LlamaForCausalLM(config).eval()
    model = to_streaming_onnx(module, torch.randint(50, (2, 16)), ({0: "batch", 1: "time"},))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    labels, states, outputs = torch.randint(50, (3, 30)), first_states(session, 3), []
    assert [it.shape for it in states.values()] == [(3, 2, 0, 4)] * 2
    for chunk in labels.split([27, 1, 1, 1], 1):
        output, *following = session.run(None, {"input_ids": chunk.numpy()} | states)
        outputs.append(output)
        states = dict(zip(states, following, strict=True))
    expected = module(labels).logits.detach()
    np.testing.assert_allclose(np.concatenate(outputs, 1), expected, atol=1e-4)
