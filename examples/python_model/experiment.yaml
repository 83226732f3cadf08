# Trains model.py on the demo's synthetic speech, and recognises with its ONNX export.
name: python_model
inputs:
  script: {path: ../demo/synthesise.sh}
jobs:
  synthetic_speech:
    kind: command
    with:
      run: [sh, $script]
      env: {COUNT: 600}
      outputs: {speech: speech}
  train_corpus:
    kind: corpus
    with: {manifest: $synthetic_speech.speech, exclude: '[01]$'}
  test_corpus:
    kind: corpus
    with: {manifest: $synthetic_speech.speech, include: '1$'}
  train_features:
    kind: features
    with: {corpus: $train_corpus.corpus, num_mels: 40}
  test_features:
    kind: features
    with: {corpus: $test_corpus.corpus, num_mels: 40}

  train:
    kind: train
    with:
      train: $train_features.features
      model: {python: model.py:Recognizer, args: {units: 128}}
      learning_rate: 0.005
      schedule: {type: one_cycle, epochs: 30, peak_at: 0.2}
      max_gradient_norm: 1
      batch: {max_sequences: 16}
      num_epochs: 30
    needs: {cpu: 2}

  export:
    kind: onnx_export
    with: {checkpoint: $train.checkpoint}
  recognize:
    kind: recognize
    with: {model: $export.model, features: $test_features.features}
  score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $recognize.hypotheses}
