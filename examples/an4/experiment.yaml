# CMU's AN4 as it is shipped (github.com/cmusphinx/an4): 42 minutes of spelt names, numbers and
# dates. A Conformer learns the dictionary's phonemes with CTC, and is searched with that dictionary
# and n-grams of the training transcripts. All that is tuned is chosen on held-out training speakers.
#
#   cairn run examples/an4/experiment.yaml --set inputs.an4.path=FOLDER
#   cairn get test_score.wer
name: an4
inputs:
  an4: {path: an4}
  train_list: $an4/etc/an4_train.fileids
  test_list: $an4/etc/an4_test.fileids
  dictionary: $an4/etc/an4.dic
jobs:
  corpus:
    kind: corpus
    with: {manifest: $train_list, hold_out: {by: speaker, count: 7}}
  test_corpus:
    kind: corpus
    with: {manifest: $test_list}

  train:
    kind: train
    with:
      train: $corpus.corpus
      dev: $corpus.held_out
      front_end: {type: log_mel, num_mels: 56, normalize: mean}
      speed_perturbation: [0.9, 0.95, 1.0, 1.05, 1.1]
      labels: {type: phonemes, lexicon: $dictionary, word_ends: true}
      model:
        layers:
          - {type: normalize}
          - {type: conv_subsampling, units: 96, channels: 16}
          - {type: conformer, blocks: 3, kernel_size: 15, expansion: 2, dropout: 0.15, positions: rotary}
      optimizer: {type: adamw, weight_decay: 0.05}
      learning_rate: 0.003
      schedule: {type: one_cycle, epochs: 100, peak_at: 0.15}
      max_gradient_norm: 1
      batch: {max_sequences: 8}
      spec_augment: {time_masks: 3, max_time_width: 12, max_time_fraction: 0.08, max_feature_width: 11}
      num_epochs: 100
      seed: 1
    needs: {cpu: 2}
  average:
    kind: average_checkpoints
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_loss_ctc, best: 15}

  lm:
    kind: ngram
    with: {text: $corpus.corpus, order: 3, add_words: $dictionary}

  # The model runs once on the dev set, and each point of the sweep costs only a search.
  dev_scores:
    kind: forward
    with: {checkpoint: $average.checkpoint, corpus: $corpus.held_out}
  dev_recognize:
    kind: recognize
    for: {scale: [1, 0.5, 1.5], bonus: [2, 0, 4]}
    with:
      scores: $dev_scores.scores
      search: {type: beam, size: 128, lm: $lm.arpa, lm_scale: $scale, word_bonus: $bonus}
  dev_score:
    kind: score
    with: {reference: $corpus.held_out, hypotheses: $dev_recognize.hypotheses}
  best:
    kind: select
    over: [scale, bonus]
    with: {metric: $dev_score.wer}

  test_recognize:
    kind: recognize
    with:
      checkpoint: $average.checkpoint
      corpus: $test_corpus.corpus
      search: {type: beam, size: 128, lm: $lm.arpa, lm_scale: $best.label.scale, word_bonus: $best.label.bonus}
  test_score:
    kind: score
    with: {reference: $test_corpus.corpus, hypotheses: $test_recognize.hypotheses}
