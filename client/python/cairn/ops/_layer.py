"""A replacement for torch.nn.LSTM that does no work on padding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from ._library import operators

State = tuple[Tensor, Tensor]


class LSTM(nn.Module):
    """Has nn.LSTM's arguments, weights and results, and also takes the sequences' lengths.

    Outputs are zero on padding, the final state is that of each sequence's last frame, and the
    reverse direction starts there: all as with a PackedSequence, which is accepted too.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if proj_size != 0 or dtype not in (None, torch.float32, torch.bfloat16, torch.float16):
            raise ValueError(
                "proj_size must be 0, and dtype float32, bfloat16 or float16; "
                "use torch.nn.LSTM for others"
            )
        if min(input_size, hidden_size, num_layers) < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                "input_size, hidden_size and num_layers must be positive, and dropout in [0, 1]"
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._suffixes = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            inputs = hidden_size * len(self._suffixes) if layer else input_size
            columns = {"weight_ih": [inputs], "weight_hh": [hidden_size]}
            if bias:
                columns |= {"bias_ih": [], "bias_hh": []}
            for suffix in self._suffixes:
                for name, rest in columns.items():
                    weight = torch.empty([4 * hidden_size, *rest], device=device, dtype=dtype)
                    self.register_parameter(f"{name}_l{layer}{suffix}", nn.Parameter(weight))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new weights, as nn.LSTM does."""
        for weight in self.parameters():
            nn.init.uniform_(weight, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def flatten_parameters(self) -> None:
        """Does nothing. It is there for code that was written for nn.LSTM."""

    def extra_repr(self) -> str:
        """The settings that are shown when the module is printed."""
        return (
            f"{self.input_size}, {self.hidden_size}, {self.num_layers}, "
            f"bidirectional={self.bidirectional}"
        )

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | Tensor | None = None,
        lengths: Tensor | Sequence[int] | None = None,
    ) -> tuple[Tensor | PackedSequence, State]:
        """Returns (output, (h_n, c_n)). Without a state, `lstm(x, lengths)` works too."""
        if isinstance(hx, Tensor):
            if lengths is not None or hx.is_floating_point():
                raise ValueError("hx must be the pair (h_0, c_0)")
            hx, lengths = None, hx
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths must be left out for a PackedSequence, which has its own")
            return self._run_packed(input, hx)
        if input.dim() == 2:
            output, (h, c) = self._run(
                input[:, None], hx and (hx[0][:, None], hx[1][:, None]), lengths
            )
            return output[:, 0], (h[:, 0], c[:, 0])
        if not self.batch_first:
            return self._run(input, hx, lengths)
        output, state = self._run(input.transpose(0, 1), hx, lengths)
        return output.transpose(0, 1), state

    def _run_packed(self, packed: PackedSequence, hx: State | None) -> tuple[PackedSequence, State]:
        padded, lengths = pad_packed_sequence(packed)
        output, state = self._run(padded, hx, lengths)
        if (order := packed.sorted_indices) is not None:
            output, lengths = output[:, order], lengths[order.cpu()]
        return PackedSequence(pack_padded_sequence(output, lengths).data, *packed[1:]), state

    def _weights(self, layer: int) -> list[Tensor]:
        weights = []
        for suffix in self._suffixes:
            for kind in ("weight", "bias") if self.bias else ("weight",):
                weights += [
                    getattr(self, f"{kind}_{part}_l{layer}{suffix}") for part in ("ih", "hh")
                ]
            if not self.bias:
                weights += 2 * [weights[0].new_zeros(4 * self.hidden_size)]
        return weights

    def _run(
        self, x: Tensor, hx: State | None, lengths: Tensor | Sequence[int] | None
    ) -> tuple[Tensor, State]:
        if x.dim() != 3 or x.shape[2] != self.input_size:
            raise ValueError(
                f"input has shape {tuple(x.shape)} but needs {self.input_size} features"
            )
        directions = len(self._suffixes)
        shape = (self.num_layers * directions, x.shape[1], self.hidden_size)
        if hx is not None and [getattr(state, "shape", None) for state in hx] != [shape, shape]:
            raise ValueError(f"hx must be two tensors of shape {shape}")
        if lengths is None:
            lengths = torch.full(x.shape[1:2], x.shape[0], device=x.device)
        lengths = torch.as_tensor(lengths)
        final_h, final_c = [], []
        for layer in range(self.num_layers):
            if layer > 0:
                x = nn.functional.dropout(x, self.dropout, self.training)
            own = slice(layer * directions, (layer + 1) * directions)
            initial = () if hx is None else (hx[1][own], hx[0][own])
            x, c, h = operators.lstm_layer_with_state(
                x, lengths, self._weights(layer), self.bidirectional, *initial
            )
            final_h.append(h)
            final_c.append(c)
        return x, (torch.cat(final_h), torch.cat(final_c))
