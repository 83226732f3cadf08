"""Five architectures that researchers export, at their published sizes and with random weights.

Each is a Case like those of the zoo. `other_args` holds the one input on which it is timed.
"""

import os

os.environ["HF_HUB_OFFLINE"] = "1"
import torch
import torchaudio
import transformers
from torch import nn
from zoo import BT, B, Case


class Output(nn.Module):
    """Gives one field of what a model of transformers returns."""

    def __init__(self, model, field, **options):
        super().__init__()
        self.model, self.field, self.options = model, field, options

    def forward(self, x):
        return self.model(x, **self.options)[self.field]


def wav2vec2_base():
    """Five seconds of speech. This size is published for use without an attention mask."""
    model = Output(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()), "logits")
    return Case(model.eval(), (torch.randn(2, 8000),), (BT,), [(torch.randn(1, 80_000),)])


def whisper_tiny_encoder():
    """It takes thirty seconds, and nothing else."""
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    model, x = Output(encoder, "last_hidden_state"), torch.randn(2, 80, 3000)
    return Case(model.eval(), (x,), (B,), [(x[:1],)])


def gpt2_small():
    """Scores eight hypotheses of 32 tokens."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    example, timed = torch.randint(50_000, (2, 9)), torch.randint(50_000, (8, 32))
    return Case(Output(model, "logits", use_cache=False).eval(), (example,), (BT,), [(timed,)])


def conformer_small():
    """The encoder of the Conformer paper's size S, on four utterances of up to ten seconds."""
    model = torchaudio.models.Conformer(144, 4, 576, 16, 31)
    example = torch.randn(2, 40, 144), torch.tensor([40, 27])
    timed = torch.randn(4, 250, 144), torch.tensor([250, 220, 180, 130])
    return Case(model.eval(), example, (BT, B), [timed])


def hifigan():
    """SpeechT5's vocoder, which has the channels of HiFi-GAN V1, on a second of speech."""
    # With the default range of weights, the output would be too small to show an error.
    config = transformers.SpeechT5HifiGanConfig(initializer_range=0.03)
    model = transformers.SpeechT5HifiGan(config)
    return Case(model.eval(), (torch.randn(2, 8, 80),), (BT,), [(torch.randn(1, 63, 80),)])


PUBLISHED = {
    build.__name__: build
    for build in (wav2vec2_base, whisper_tiny_encoder, gpt2_small, conformer_small, hifigan)
}
