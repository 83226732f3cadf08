# Spoken digits from their waveforms: a transducer on a BLSTM, which is exported for sherpa-onnx.
# experiment.yaml says where the recordings come from.
#
#   cairn run examples/fsdd/transducer.yaml --set inputs.recordings.path=FOLDER
#   cairn get test_score.wer
name: fsdd_transducer
inputs:
  recordings: {path: recordings}
jobs:
  # Files are named DIGIT_SPEAKER_INDEX.wav. Indices 0-4 are test, 5-9 dev and 10-49 train.
  train_corpus:
    kind: corpus
    with:
      folder: $recordings
      include: '_[1-4][0-9]$'
      text_from_id: &digit '^([0-9])_'
      replace_words: &words
        {"0": zero, "1": one, "2": two, "3": three, "4": four,
         "5": five, "6": six, "7": seven, "8": eight, "9": nine}
  dev_corpus:
    kind: corpus
    with: {folder: $recordings, include: '_[5-9]$', text_from_id: *digit, replace_words: *words}
  test_corpus:
    kind: corpus
    with: {folder: $recordings, include: '_[0-4]$', text_from_id: *digit, replace_words: *words}

  train:
    kind: train
    with:
      train: $train_corpus.corpus
      dev: $dev_corpus.corpus
      # These are the features that sherpa-onnx computes.
      front_end:
        {type: log_mel, convention: kaldi, sample_rate: 8000, num_mels: 40,
         min_frequency: 20, max_frequency: 3600}
      speed_perturbation: [0.9, 1.0, 1.1]
      model:
        layers:
          - {type: normalize}
          - {type: stack, frames: 3}
          - {type: lstm, units: 128}
          - {type: dropout, rate: 0.2}
          - {type: lstm, units: 128}
          - {type: dropout, rate: 0.2}
      labels: {type: words}
      loss: {type: transducer, predictor: {units: 32}, joiner: {units: 128}}
      optimizer: {type: adamw}
      learning_rate: 0.004
      schedule: {type: one_cycle, epochs: 25, peak_at: 0.2}
      max_gradient_norm: 1
      spec_augment: {max_time_width: 8, max_time_fraction: 0.15, max_feature_width: 6}
      num_epochs: 25
    needs: {cpu: 2}

  average:
    kind: average_checkpoints
    with:
      model_dir: $train.model_dir
      learning_rates: $train.learning_rates
      key: dev_loss_transducer
      best: 5
  export:
    kind: onnx_export
    with: {checkpoint: $average.checkpoint, sherpa_onnx: {}}

  dev_recognize:
    kind: recognize
    with: {checkpoint: $average.checkpoint, corpus: $dev_corpus.corpus, search: {type: beam}}
  dev_score:
    kind: score
    with: {reference: $dev_corpus.corpus, hypotheses: $dev_recognize.hypotheses}
  test_recognize:
    kind: recognize
    with: {checkpoint: $average.checkpoint, corpus: $test_corpus.corpus, search: {type: beam}}
  test_score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $test_recognize.hypotheses}
