# The ops that can be compiled by name, under RETURNN's names. Their code calls the kernels behind
# torch.ops.cairn, so inputs are named as those operators' arguments.
LstmGenericBase:
  in_info:
    - {name: z, ndim: 3}
    - {name: rec_weights, ndim: 2}
    - {name: initial_state, ndim: 2}
    - {name: i, ndim: 2, gradient: disconnected}
  out_info:
    - {name: out, shape: [[0, 0], [0, 1], [1, 0]]}
    - {name: saved, shape: [[0, 0], [0, 1], [1, 0], 5]}
    - {name: final_state, shape: [[0, 1], [1, 0]]}
  operator: lstm
  results: out final_state saved
  grad_input_map: [0, 1, 2, 3, 4, 5, 7, 9]
LstmLowMem:
  in_info:
    - {name: x, ndim: 3}
    - {name: weights, ndim: 2}
    - {name: b, ndim: 1}
    - {name: initial_h, ndim: 2}
    - {name: initial_state, ndim: 2}
    - {name: i, ndim: 2, gradient: disconnected}
    - {name: start, ndim: 0, dtype: int32, gradient: disconnected}
    - {name: step, ndim: 0, dtype: int32, gradient: disconnected}
  out_info:
    - {name: out, shape: [[0, 0], [0, 1], [4, 1]]}
    - {name: saved, shape: [[0, 0], [0, 1], [4, 1]]}
    - {name: final_state, shape: [[0, 1], [4, 1]]}
  operator: lstm_low_mem
  results: out final_state saved
  grad_input_map: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13]
NativeLstm2:
  in_info:
    - {name: inputs, ndim: 3}
    - {name: rec_weights, ndim: 2}
    - {name: initial_h, ndim: 2}
    - {name: initial_c, ndim: 2}
    - {name: index, ndim: 2, gradient: disconnected}
    - {name: start, ndim: 0, dtype: int32, gradient: disconnected}
    - {name: step, ndim: 0, dtype: int32, gradient: disconnected}
  out_info:
    - {name: out, shape: [[0, 0], [0, 1], [1, 0]]}
    - {name: saved, shape: [[0, 0], [0, 1], [1, 0], 5]}
    - {name: final_c, shape: [[0, 1], [1, 0]]}
    - {name: final_h, shape: [[0, 1], [1, 0]]}
  operator: lstm2
  results: out final_c final_h saved
  grad_input_map: [0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 14]
FastBaumWelchOp:
  in_info:
    - {name: am_scores, ndim: 3}
    - {name: edges, ndim: 2, dtype: int32}
    - {name: weights, ndim: 1}
    - {name: start_end_states, ndim: 2, dtype: int32}
    - {name: float_idx, ndim: 2}
  out_info:
    - {name: fwdbwd, shape: [[0, 0], [0, 1], [0, 2]]}
    - {name: obs_scores, shape: [[0, 0], [0, 1]]}
  operator: fast_baum_welch
  results: fwdbwd obs_scores
FastViterbiOp:
  in_info:
    - {name: am_scores, ndim: 3}
    - {name: am_seq_len, ndim: 1, dtype: int32}
    - {name: edges, ndim: 2, dtype: int32}
    - {name: weights, ndim: 1}
    - {name: start_end_states, ndim: 2, dtype: int32}
  out_info:
    - {name: alignment, shape: [[0, 0], [0, 1]], dtype: int32}
    - {name: scores, shape: [[0, 1]]}
  operator: fast_viterbi
  results: alignment scores
EditDistanceOp:
  in_info: &pair
    - {name: a, ndim: 2, dtype: int32}
    - {name: a_len, ndim: 1, dtype: int32}
    - {name: b, ndim: 2, dtype: int32}
    - {name: b_len, ndim: 1, dtype: int32}
  out_info: &distance
    - {name: out, shape: [[0, 0]], dtype: int32}
  operator: edit_distance
  results: out
OptimalCompletionEditDistanceOp:
  in_info: *pair
  out_info: *distance
  operator: optimal_completion_edit_distance
  results: out
