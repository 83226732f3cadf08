"""Sequence operators on torch tensors, most under RETURNN's names. See docs/ops/ops.md.

Shapes are given in brackets, as in (T,B,V): T counts frames, B sequences, V classes, D features and
H hidden units. A mask (T,B) is 1 on a sequence's frames and 0 on its padding.
"""

from . import _definitions, _shapes
from ._automata import (
    ctc_loss,
    ctc_loss_viterbi,
    fast_baum_welch,
    fast_baum_welch_staircase,
    fast_viterbi,
    get_ctc_fsa_fast_bw,
    make_fast_baum_welch_op,
    tf_fast_bw_fsa_staircase,
)
from ._block_sparse import (
    BlockSparseMatrix,
    block_sparse_matmul,
    have_blocksparse_requirements,
    init_blocksparse,
)
from ._cells import (
    LSTMStateTuple,
    NativeLstm2,
    NativeLstmCell,
    NativeLstmLowMemCell,
    RecSeqCellOp,
    TwoDNativeLstmCell,
)
from ._chunks import chunk, unchunk
from ._description import OpDescription
from ._dump import load_dump_file, write_dump_file
from ._edit_distance import (
    edit_distance,
    edit_distance_via_next_edit_distance_row,
    next_edit_distance_reduce,
    next_edit_distance_row,
    optimal_completion_edit_distance,
    optimal_completion_edit_distance_per_successor,
    optimal_completion_edit_distance_per_successor_via_next_edit_distance,
)
from ._layer import LSTM
from ._lstm import lstm, lstm2, lstm_2d, lstm_low_mem, make_lstm_op
from ._maker import OpMaker, demo, make_op
from ._named_automata import Automaton, OpenFstAutomata, fast_baum_welch_by_sprint_automata
from ._transducer import (
    PrunedTransducerLoss,
    banded_transducer_loss,
    gather_bands,
    pruned_transducer_loss,
    simple_transducer_loss,
    transducer_loss,
)

__all__ = [
    "LSTM",
    "Automaton",
    "BlockSparseMatrix",
    "LSTMStateTuple",
    "NativeLstm2",
    "NativeLstmCell",
    "NativeLstmLowMemCell",
    "OpDescription",
    "OpMaker",
    "OpenFstAutomata",
    "PrunedTransducerLoss",
    "RecSeqCellOp",
    "TwoDNativeLstmCell",
    "banded_transducer_loss",
    "block_sparse_matmul",
    "chunk",
    "ctc_loss",
    "ctc_loss_viterbi",
    "demo",
    "edit_distance",
    "edit_distance_via_next_edit_distance_row",
    "fast_baum_welch",
    "fast_baum_welch_by_sprint_automata",
    "fast_baum_welch_staircase",
    "fast_viterbi",
    "gather_bands",
    "get_ctc_fsa_fast_bw",
    "have_blocksparse_requirements",
    "init_blocksparse",
    "load_dump_file",
    "lstm",
    "lstm2",
    "lstm_2d",
    "lstm_low_mem",
    "make_fast_baum_welch_op",
    "make_lstm_op",
    "make_op",
    "next_edit_distance_reduce",
    "next_edit_distance_row",
    "optimal_completion_edit_distance",
    "optimal_completion_edit_distance_per_successor",
    "optimal_completion_edit_distance_per_successor_via_next_edit_distance",
    "pruned_transducer_loss",
    "simple_transducer_loss",
    "tf_fast_bw_fsa_staircase",
    "transducer_loss",
    "unchunk",
    "write_dump_file",
]

for _op in _definitions.define_all():
    _shapes.register(_op)
