"""An ordinary PyTorch module. cairn captures it once, and trains it without Python."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Recognizer(nn.Module):
    # cairn supplies input_dim and num_outputs; the rest comes from `args`.
    def __init__(self, input_dim: int, num_outputs: int, units: int, stride: int = 3) -> None:
        super().__init__()
        self.stride = stride
        self.norm = nn.LayerNorm(input_dim)
        self.conv = nn.Conv1d(input_dim, units, 2 * stride - 1, stride, padding=stride - 1)
        self.lstm = nn.LSTM(units, units, 2, dropout=0.1, bidirectional=True, batch_first=True)
        self.output = nn.Linear(2 * units, num_outputs)

    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        x = self.conv((self.norm(x) * real[..., None]).mT).mT.relu()
        lengths = (lengths + self.stride - 1) // self.stride
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        x, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.output(x), lengths
