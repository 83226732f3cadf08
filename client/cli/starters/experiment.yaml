# A starter: a sweep of three toy trainings, the choice of the best, and a report.
#
#   cairn run FILE     runs what has not been run yet
#   cairn table        the results          cairn plot train   the curves
#   cairn ui           the dashboard        cairn kinds        all kinds of job

# The experiment is named after this file, unless you give it a `name`.

# Files and folders that jobs read count by their content. Refer to this one as $corpus.
# inputs:
#   corpus: {path: data/corpus.jsonl}

jobs:
  train:
    kind: command
    # One job for each rate. Add a fourth, and only that one is trained.
    for: {rate: [0.01, 0.2, 0.9]}
    with:
      # Put your own program here, and list its files under `code:`, beside `with:`.
      # This one descends (w - 3)^2, and reports its curve and its result as events.
      run: |
        awk 'BEGIN {
          events = ENVIRON["CAIRN_EVENTS"]
          for (step = 1; step <= 10; step++) {
            w -= ENVIRON["RATE"] * 2 * (w - 3)
            loss = (w - 3) ^ 2
            printf "{\"event\": \"metric\", \"step\": %d, \"values\": {\"loss\": %g}}\n", step, loss >> events
          }
          printf "{\"event\": \"value\", \"output\": \"loss\", \"value\": %g}\n", loss >> events
          print w > "model.txt"
        }'
      env: {RATE: $rate, LC_ALL: C}    # $rate is the sweep's label
      outputs: {model: model.txt}      # files, which other jobs refer to as $train.model
      values: [loss]                   # and values, as $train.loss
    needs: {cpu: 1}                    # also mem: 8G, gpu: 1, nodes: 2 and time: 12h

  best:
    kind: select
    over: [rate]                       # one job that sees the whole sweep
    with: {metric: $train.loss, mode: min}

  report:
    kind: command
    with:
      run: echo "the best rate is $RATE" > report.txt
      env: {RATE: $best.label.rate}
      outputs: {text: report.txt}      # cairn get report.text
