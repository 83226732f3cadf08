"""Folders that `transformers` saved, read by the jobs that take checkpoints."""

import pytest
import torch
from by_hand import Job

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(("dtype", "shard"), [(torch.float16, "1GB"), (torch.bfloat16, "4KB")])
def test_the_average_of_two_saved_models(tmp_path, dtype, shard):
    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=8,
    )
    models = [transformers.BertModel(config).to(dtype) for _ in range(2)]
    folders = [tmp_path / "first", tmp_path / "second"]
    for model, folder in zip(models, folders, strict=True):
        model.save_pretrained(folder, max_shard_size=shard)
    assert (folders[0] / "model.safetensors.index.json").exists() == (shard == "4KB")
    job = Job(tmp_path / "job", "average_checkpoints", checkpoints=folders).ok()
    first, second = (model.state_dict() for model in models)
    expected = {name: ((x.double() + second[name]) / 2).to(dtype) for name, x in first.items()}
    torch.testing.assert_close(torch.load(job / "model/average"), expected, rtol=0, atol=0)
