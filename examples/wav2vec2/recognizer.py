"""A pretrained wav2vec 2.0 as `transformers` has it. It draws from NumPy, so it runs live."""

import torch
from transformers import Wav2Vec2ForCTC


class Recognizer(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.pretrained = Wav2Vec2ForCTC.from_pretrained(name)

    def forward(
        self, audio: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        config = self.pretrained.config
        for width, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            lengths = (lengths - width) // stride + 1
        return self.pretrained(audio).logits, lengths
