"""Three small trainings on toy speech. They stay fixed, as tests/data/released comes from them."""

from by_hand import toy_speech, write_features

CONFORMER = {"type": "conformer", "heads": 2, "kernel_size": 5, "dropout": 0}
LAYERS = {
    "blstm": [{"type": "normalize"}, {"type": "stack", "frames": 3}, {"type": "lstm", "units": 4}],
    "conformer": [
        {"type": "conv_subsampling", "units": 8, "channels": 3, "convolutions": 1},
        CONFORMER,
        CONFORMER | {"conv_norm": "batch"},
    ],
}
MODULE = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

class Net(nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(6, 4, 3, stride=3, padding=1), nn.BatchNorm1d(input_dim)
        self.lstm, self.gru = nn.LSTM(4, 4, bidirectional=True), nn.GRU(8, 8)
        self.out = nn.Linear(8, num_outputs)

    def forward(self, x, lengths):
        x, lengths = self.conv(self.norm(x.mT)).permute(2, 0, 1), (lengths + 2) // 3
        packed = pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
        x = pad_packed_sequence(self.gru(self.lstm(packed)[0])[0], batch_first=True)[0]
        return self.out(x), lengths
"""
MODELS = [*LAYERS, "captured"]
# Adam would blow up the rounding in gradients that are really zero, were epsilon not large.
COMMON = {
    "labels": {"type": "words"},
    "optimizer": {"type": "adamw", "epsilon": 1e-3},
    "learning_rate": 0.02,
    "max_gradient_norm": 1,
    "batch": {"max_sequences": 4, "sort_window": 30},
}


def toy_data(folder):
    return COMMON | {
        "train": write_features(folder / "train", toy_speech(29, seed=1), {"hop": 0.01}),
        "dev": write_features(folder / "dev", toy_speech(5, seed=2), {"hop": 0.01}),
    }
