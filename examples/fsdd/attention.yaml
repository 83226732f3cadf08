# Spoken digits from real speakers, from their waveforms: a Conformer and an attention decoder,
# trained jointly with CTC. experiment.yaml says where the data is from.
#
#   cairn run examples/fsdd/attention.yaml --set inputs.recordings.path=FOLDER
#   cairn get test_score.wer
name: fsdd-attention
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
      front_end: {type: log_mel, sample_rate: 8000, num_mels: 40}
      speed_perturbation: [0.9, 1.0, 1.1]
      model:
        layers:
          - {type: normalize}
          - {type: conv_subsampling, units: 64, channels: 32, convolutions: 1}
          - {type: conformer, blocks: 2, kernel_size: 15, expansion: 2}
      labels: {type: characters}
      loss:
        type: attention
        decoder: {blocks: 1, expansion: 2}
        ctc_weight: 0.3
        label_smoothing: 0.1
      optimizer: {type: adamw}
      learning_rate: 0.004
      schedule: {type: one_cycle, epochs: 30, peak_at: 0.2}
      max_gradient_norm: 1
      spec_augment: {max_time_width: 8, max_time_fraction: 0.15, max_feature_width: 6}
      num_epochs: 30
    needs: {cpu: 2}

  average:
    kind: average_checkpoints
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_loss_attention, best: 5}

  dev_recognize:
    kind: recognize
    with: {checkpoint: $average.checkpoint, corpus: $dev_corpus.corpus, search: &search {type: beam, size: 4}}
  dev_score:
    kind: score
    with: {reference: $dev_corpus.corpus, hypotheses: $dev_recognize.hypotheses}
  test_recognize:
    kind: recognize
    with: {checkpoint: $average.checkpoint, corpus: $test_corpus.corpus, search: *search}
  test_score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $test_recognize.hypotheses}
