# From nothing to a word error rate, on synthetic speech. `./dev demo` runs it.
#
# Synthetic voices are far easier than people; examples/fsdd has real ones. A smaller run:
#   --set jobs.synthetic_speech.with.env.COUNT=40 --set jobs.train.with.num_epochs=3
name: demo
inputs:
  script: {path: synthesise.sh}
jobs:
  synthetic_speech:
    kind: command
    with:
      run: [sh, $script]
      env: {COUNT: 600}
      outputs: {speech: speech}

  # An utterance's number decides its set: a tenth each are dev and test.
  train_corpus:
    kind: corpus
    with: {manifest: $synthetic_speech.speech, exclude: '[01]$'}
  dev_corpus:
    kind: corpus
    with: {manifest: $synthetic_speech.speech, include: '0$'}
  test_corpus:
    kind: corpus
    with: {manifest: $synthetic_speech.speech, include: '1$'}

  train_features:
    kind: features
    with: {corpus: $train_corpus.corpus, num_mels: 40}
  dev_features:
    kind: features
    with: {corpus: $dev_corpus.corpus, num_mels: 40}
  test_features:
    kind: features
    with: {corpus: $test_corpus.corpus, num_mels: 40}

  train:
    kind: train
    with:
      train: $train_features.features
      dev: $dev_features.features
      model:
        layers:
          - {type: normalize}
          - {type: stack, frames: 3}
          - {type: lstm, units: 128}
          - {type: dropout, rate: 0.1}
          - {type: lstm, units: 128}
      optimizer: {type: adamw}
      learning_rate: 0.005
      schedule: {type: one_cycle, epochs: 30, peak_at: 0.2}
      max_gradient_norm: 1
      batch: {max_sequences: 16}
      spec_augment: {max_time_width: 6, max_feature_width: 6}
      num_epochs: 30
    needs: {cpu: 2}

  best:
    kind: best_checkpoint
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_loss_ctc}
  second_best:
    kind: best_epoch
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_loss_ctc, index: 1}
  average:
    kind: average_checkpoints
    with: {model_dir: $train.model_dir, epochs: [$best.epoch, $second_best.epoch]}

  test_recognize:
    kind: recognize
    with: {checkpoint: $average.checkpoint, features: $test_features.features}
  test_score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $test_recognize.hypotheses}

  # The same model in ONNX Runtime: onnx_score.wer equals test_score.wer.
  export:
    kind: onnx_export
    with: {checkpoint: $average.checkpoint}
  onnx_recognize:
    kind: recognize
    with: {model: $export.model, features: $test_features.features}
  onnx_score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $onnx_recognize.hypotheses}
