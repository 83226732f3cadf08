"""RETURNN's LSTM cells as modules. Each handles a whole sequence in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._block_sparse import BlockSparseMatrix
from ._lstm import lstm, lstm2, lstm_2d, lstm_low_mem


class LSTMStateTuple(NamedTuple):
    """An LSTM's state: the cell `c` and the output `h`."""

    c: Any
    h: Any


def _glorot(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))


def _or_zeros(state: Tensor | None, like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape) if state is None else state


class RecSeqCellOp(nn.Module):
    """The base class of the cells.

    Only those with does_direction_handling take a `step` other than 1, such as -1 to run backwards.
    """

    does_input_projection = False
    does_direction_handling = False

    def __init__(
        self,
        n_hidden: int,
        n_input_dim: int | None = None,
        n_input_dim_parts: int | Sequence[int] | None = None,
        input_is_sparse: bool = False,
        step: int | None = None,
    ) -> None:
        super().__init__()
        self.n_hidden = n_hidden
        self.n_input_dim = n_hidden if n_input_dim is None else n_input_dim
        parts = self.n_input_dim if n_input_dim_parts is None else n_input_dim_parts
        self.n_input_dim_parts = [parts] if isinstance(parts, int) else list(parts)
        self.input_is_sparse = input_is_sparse
        self.step = step if self.does_direction_handling else None
        if n_hidden < 1:
            raise ValueError(f"n_hidden is {n_hidden} but must be at least 1")
        if sum(self.n_input_dim_parts) != self.n_input_dim:
            raise ValueError(
                f"n_input_dim_parts {parts} must add up to n_input_dim, {self.n_input_dim}"
            )
        if step == 0:
            raise ValueError("step must not be 0")
        if step not in (None, 1) and not self.does_direction_handling:
            raise ValueError(
                f"step is {step}, but {type(self).__name__} only runs forward over every frame; "
                "reverse its input and output, or use NativeLstm2"
            )
        if input_is_sparse and self.does_input_projection:
            raise ValueError(
                f"input_is_sparse: {type(self).__name__} needs dense input; embed it first"
            )

    @property
    def state_size(self) -> int | LSTMStateTuple:
        """The width of the state, or of each of its parts."""
        return self.n_hidden

    def extra_repr(self) -> str:
        """The settings that are shown when the module is printed."""
        return f"n_hidden={self.n_hidden}"


class _ProjectedInputCell(RecSeqCellOp):
    """A cell that owns only its recurrent weights, W_re: dense, or the blocks of rec_layout."""

    rec_layout: Tensor | None

    def __init__(self, forget_bias: float, rec_layout: Tensor | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.forget_bias = forget_bias
        if rec_layout is None:
            self.W_re = _glorot(self.n_hidden, 4 * self.n_hidden)
        else:
            sparse = BlockSparseMatrix(rec_layout, self.n_hidden // max(len(rec_layout), 1))
            if sparse.shape != (self.n_hidden, 4 * self.n_hidden):
                raise ValueError("rec_layout must have the shape (n, 4n), where n divides n_hidden")
            self.W_re, rec_layout = sparse.blocks, sparse.layout
        self.register_buffer("rec_layout", rec_layout)


class NativeLstmCell(_ProjectedInputCell):
    """`lstm` as a module. It always runs forward; reverse the input for the other direction."""

    def __init__(
        self, forget_bias: float = 0.0, *, rec_layout: Tensor | None = None, **kwargs: Any
    ) -> None:
        super().__init__(forget_bias, rec_layout, **kwargs)

    @classmethod
    def map_layer_inputs_to_op(
        cls, z: Tensor, rec_weights: Tensor, i: Tensor, initial_state: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The arguments of make_lstm_op's op."""
        return z, rec_weights, _or_zeros(initial_state, z, z.shape[1], z.shape[2] // 4), i.float()

    def forward(
        self, inputs: Tensor, index: Tensor, initial_state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Runs on projected inputs (T,B,4H) with the mask `index`. Gives out and the last cell."""
        return lstm(
            inputs,
            self.W_re,
            index,
            initial_state,
            forget_bias=self.forget_bias,
            rec_layout=self.rec_layout,
        )


class NativeLstmLowMemCell(RecSeqCellOp):
    """`lstm_low_mem` as a module, with the weights W and b."""

    does_input_projection = True
    does_direction_handling = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.W = _glorot(self.n_input_dim + self.n_hidden, 4 * self.n_hidden)
        self.b = nn.Parameter(torch.zeros(4 * self.n_hidden))

    def map_layer_inputs_to_op(
        self, x: Tensor, weights: Tensor, b: Tensor, i: Tensor, initial_state: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The arguments of make_op("LstmLowMem"): x, weights, b, h, c, mask, start and step."""
        h, c = (_or_zeros(state, x, x.shape[1], self.n_hidden) for state in (None, initial_state))
        start, step = torch.tensor([0, self.step or 1], dtype=torch.int32)
        return x, weights, b, h, c, i.float(), start, step

    def forward(
        self, inputs: Tensor, index: Tensor, initial_state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Runs on inputs (T,B,D) with the mask `index`. Gives out and the last cell."""
        return lstm_low_mem(inputs, self.W, self.b, index, initial_state, self.step or 1)


class NativeLstm2(_ProjectedInputCell):
    """`lstm2` as a module. Its initial state is (c, h), or c alone.

    In training, rec_weight_dropout drops recurrent weights anew for each call. The mask has
    rec_weight_dropout_shape, where None is the full size: (None, 1) drops whole rows.
    """

    does_direction_handling = True

    def __init__(
        self,
        rec_weight_dropout: float = 0.0,
        rec_weight_dropout_shape: Sequence[int | None] | None = None,
        forget_bias: float = 0.0,
        *,
        rec_layout: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(forget_bias, rec_layout, **kwargs)
        if not 0 <= rec_weight_dropout < 1:
            raise ValueError(f"rec_weight_dropout is {rec_weight_dropout} but must be in [0, 1)")
        full = self.W_re.shape
        shape = rec_weight_dropout_shape or full
        if len(shape) != len(full) or any(
            n not in (None, 1, size) for n, size in zip(shape, full, strict=True)
        ):
            raise ValueError(
                f"rec_weight_dropout_shape {shape} does not broadcast to {tuple(full)}"
            )
        self.rec_weight_dropout = rec_weight_dropout
        self.rec_weight_dropout_shape = [n or size for n, size in zip(shape, full, strict=True)]

    @property
    def state_size(self) -> LSTMStateTuple:
        """The widths of c and h."""
        return LSTMStateTuple(self.n_hidden, self.n_hidden)

    def forward(
        self,
        inputs: Tensor,
        index: Tensor,
        initial_state: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, LSTMStateTuple]:
        """Runs on projected inputs (T,B,4H) with the mask `index`. Gives out and the last state."""
        weights: Tensor = self.W_re
        if self.training and self.rec_weight_dropout > 0:
            ones = weights.new_ones(self.rec_weight_dropout_shape)
            weights = weights * nn.functional.dropout(ones, self.rec_weight_dropout)
        c, h = initial_state if isinstance(initial_state, tuple | list) else (initial_state, None)
        out, c, h = lstm2(
            inputs,
            weights,
            index,
            c,
            h,
            step=self.step or 1,
            forget_bias=self.forget_bias,
            rec_layout=self.rec_layout,
        )
        return out, LSTMStateTuple(c, h)


class TwoDNativeLstmCell(RecSeqCellOp):
    """`lstm_2d` as a module. n_input_dim counts the source's and the target's features together.

    "weighted" pooling needs both apart, as n_input_dim_parts=[source, target].
    """

    does_input_projection = True

    def __init__(self, pooling: str, *, mask_padding: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if pooling not in ("last", "max", "average", "weighted"):
            raise ValueError(f"pooling is {pooling!r} but must be last, max, average or weighted")
        if pooling == "weighted" and len(self.n_input_dim_parts) != 2:
            raise ValueError("weighted pooling needs n_input_dim_parts=[source, target]")
        self.pooling, self.mask_padding = pooling, mask_padding
        self.V_h = _glorot(self.n_hidden, 5 * self.n_hidden)
        self.V_v = _glorot(self.n_hidden, 5 * self.n_hidden)
        self.W = _glorot(self.n_input_dim, 5 * self.n_hidden)
        self.W_att = (
            _glorot(self.n_input_dim_parts[1], self.n_hidden) if pooling == "weighted" else None
        )

    @classmethod
    def map_layer_inputs_to_op(
        cls,
        X: Tensor,
        V_h: Tensor,
        V_v: Tensor,
        W: Tensor,
        i: Tensor,
        previous_state: Tensor | None = None,
        previous_output: Tensor | None = None,
        iteration: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Gives its arguments back with a float mask and with zeros for None. X is (U,S,B,D)."""
        _, sources, batch, _ = X.shape
        state = _or_zeros(previous_state, X, 1, sources, batch, V_h.shape[1])
        output = _or_zeros(previous_output, X, 1, sources, batch, V_h.shape[0])
        return X, V_h, V_v, W, i.float(), state, output, _or_zeros(iteration, X, batch)

    def forward(
        self,
        source: Tensor,
        target: Tensor,
        src_mask: Tensor,
        previous_state: Tensor | None = None,
        previous_output: Tensor | None = None,
        iteration: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Calls `lstm_2d` with the module's weights and pooling."""
        weights = (self.V_h, self.V_v, self.W, self.W_att)
        previous = (previous_state, previous_output, iteration)
        return lstm_2d(
            source,
            target,
            src_mask,
            *weights,
            *previous,
            self.pooling,
            mask_padding=self.mask_padding,
        )
