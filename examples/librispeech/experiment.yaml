# LibriSpeech from its folders to a table of word error rates: a Conformer with CTC and one with a
# transducer, each with and without the official 4-gram. It has not been run at full size.
# README.md says what to download, and what to change for your cluster.
name: librispeech
inputs:
  librispeech: {path: LibriSpeech}
  four_gram: {path: 4-gram.arpa.gz}
  vocabulary: {path: librispeech-vocab.txt}
  train_clean_100: $librispeech/train-clean-100
  train_clean_360: $librispeech/train-clean-360
  train_other_500: $librispeech/train-other-500
  dev_clean_folder: $librispeech/dev-clean
  dev_other_folder: $librispeech/dev-other
  test_clean_folder: $librispeech/test-clean
  test_other_folder: $librispeech/test-other
jobs:
  train_corpus:
    kind: corpus
    with: {join: [$train_clean_100, $train_clean_360, $train_other_500]}
  corpus:
    kind: corpus
    for:
      set:
        dev_clean: $dev_clean_folder
        dev_other: $dev_other_folder
        test_clean: $test_clean_folder
        test_other: $test_other_folder
    with: {folder: $set}
  subwords:
    kind: subwords
    with: {text: $train_corpus.corpus, size: 500}

  train:
    kind: train
    for:
      loss:
        ctc: {type: ctc}
        transducer: {type: transducer, predictor: {units: 512}, joiner: {units: 512}, pruning: {}, ctc_scale: 0.2}
    with:
      train: $train_corpus.corpus
      dev_sets:
        - {name: other, data: "$corpus[set=dev_other].corpus"}
        - {name: clean, data: "$corpus[set=dev_clean].corpus"}
      dev_wer: true
      front_end: {type: log_mel}
      speed_perturbation: [0.9, 1.0, 1.1]
      spec_augment: {time_masks: 10, max_time_width: 100, max_time_fraction: 0.05, max_feature_width: 27}
      labels: {type: sentencepiece, model: $subwords.model}
      model:
        layers:
          - {type: normalize}
          - {type: conv_subsampling, units: 512, channels: 256}
          - {type: conformer, blocks: 12, heads: 8}
      loss: $loss
      optimizer: {type: adamw, beta2: 0.98}
      learning_rate: 0.001
      schedule: {type: one_cycle, epochs: 60, peak_at: 0.2}
      max_gradient_norm: 5
      # Over all ranks, so with eight each GPU gets five minutes of speech.
      batch: {max_sequences: 512, max_frames: 240000, sort_window: 16384}
      precision: bfloat16
      non_finite: skip
      num_epochs: 60
      keep_epochs: []
    ranks: 8
    needs: {nodes: 2, gpu: 4, cpu: 32}
    retries: 2
  average:
    kind: average_checkpoints
    with: {model_dir: $train.model_dir, learning_rates: $train.learning_rates, key: dev_other_wer, best: 10}

  # The scales are tuned on dev-other. The CTC model runs once, and each point costs only a search.
  ctc_scores:
    kind: forward
    with: {checkpoint: "$average[loss=ctc].checkpoint", corpus: "$corpus[set=dev_other].corpus"}
    needs: {gpu: 1, cpu: 4}
  ctc_tuning:
    kind: recognize
    for: {scale: [0.3, 0.4, 0.5, 0.6, 0.8, 1.0], bonus: [0, 1, 2, 3]}
    with:
      scores: $ctc_scores.scores
      search:
        <<: &ctc_search {type: beam, size: 256, threshold: 25, lexicon: $vocabulary, lm: $four_gram}
        lm_scale: $scale
        word_bonus: $bonus
    needs: {cpu: 8}
  ctc_tuning_score:
    kind: score
    with: {reference: "$corpus[set=dev_other].corpus", hypotheses: $ctc_tuning.hypotheses}
  ctc_best:
    kind: select
    over: [scale, bonus]
    with: {metric: $ctc_tuning_score.wer}

  # A transducer's scores depend on the labels before, so each of its searches runs the model.
  transducer_tuning:
    kind: recognize
    for: {scale: [0.2, 0.3, 0.4, 0.6], internal: [0, 0.1, 0.2, 0.3]}
    with:
      checkpoint: $average[loss=transducer].checkpoint
      corpus: $corpus[set=dev_other].corpus
      search:
        <<: &transducer_search {type: beam, size: 32, lexicon: $vocabulary, lm: $four_gram}
        lm_scale: $scale
        internal_lm_scale: $internal
    needs: {cpu: 8}
  transducer_tuning_score:
    kind: score
    with: {reference: "$corpus[set=dev_other].corpus", hypotheses: $transducer_tuning.hypotheses}
  transducer_best:
    kind: select
    over: [scale, internal]
    with: {metric: $transducer_tuning_score.wer}

  recognize:
    kind: recognize
    for:
      system:
        ctc:
          checkpoint: $average[loss=ctc].checkpoint
          search: {type: greedy}
        ctc_4gram:
          checkpoint: $average[loss=ctc].checkpoint
          search: {<<: *ctc_search, lm_scale: $ctc_best.label.scale, word_bonus: $ctc_best.label.bonus}
        transducer:
          checkpoint: $average[loss=transducer].checkpoint
          search: {type: beam, size: 8}
        transducer_4gram:
          checkpoint: $average[loss=transducer].checkpoint
          search:
            <<: *transducer_search
            lm_scale: $transducer_best.label.scale
            internal_lm_scale: $transducer_best.label.internal
    with: {checkpoint: $system.checkpoint, corpus: $corpus.corpus, search: $system.search, shards: 4}
    needs: {cpu: 8}

  # Each of these is a column of the table, with a row for each system.
  dev_clean:
    kind: score
    with: {reference: "$corpus[set=dev_clean].corpus", hypotheses: "$recognize[set=dev_clean].hypotheses"}
  dev_other:
    kind: score
    with: {reference: "$corpus[set=dev_other].corpus", hypotheses: "$recognize[set=dev_other].hypotheses"}
  test_clean:
    kind: score
    with: {reference: "$corpus[set=test_clean].corpus", hypotheses: "$recognize[set=test_clean].hypotheses"}
  test_other:
    kind: score
    with: {reference: "$corpus[set=test_other].corpus", hypotheses: "$recognize[set=test_other].hypotheses"}
