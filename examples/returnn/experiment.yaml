# An existing RETURNN config, through training, picking, averaging and graph compilation.
#
# It needs RETURNN's sources, and a `python3` on PATH with TensorFlow, tf-keras and dm-tree:
#
#   cairn run examples/returnn/experiment.yaml --set inputs.returnn.path=FOLDER
name: returnn
inputs:
  config: {path: classifier.config}
  returnn: {path: returnn}
jobs:
  train:
    kind: returnn_training
    with:
      returnn_config: $config
      config: {learning_rate: 0.01}
      returnn_root: $returnn
      num_epochs: 4

  best:
    kind: best_checkpoint
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_score}
  average:
    kind: average_checkpoints
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_score, best: 2}

  graph:
    kind: compile_tf_graph
    with: {returnn_config: $config, returnn_root: $returnn}
