"""A starter recipe: fit a line at three learning rates, and choose the best.

    cairn run recipe.py                  run what has no result yet
    cairn run recipe.py --set steps=100  change a setting
    cairn table fit                      compare the sweep
    cairn plot fit --log                 see its curves

`cairn kinds` lists the built-in jobs. Each is a method of Experiment, as `command` is here.
"""

from pathlib import Path

import cairn


# A decorated function runs as a job, in a folder of its own. Its source and its arguments decide
# the job's id: edit it and it runs again, edit the rest of this file and it does not.
@cairn.function(values=["loss", "slope"])
def fit(points: Path, rate: float, steps: int) -> dict[str, float]:
    pairs = [[float(word) for word in line.split()] for line in points.read_text().splitlines()]
    slope = loss = 0.0
    for step in range(1, steps + 1):
        slope -= rate * sum(2 * x * (slope * x - y) for x, y in pairs) / len(pairs)
        loss = sum((slope * x - y) ** 2 for x, y in pairs) / len(pairs)
        cairn.job.log(step, loss=loss)
    return {"loss": loss, "slope": slope}


@cairn.function  # What it returns is the output `result`.
def summarize(rate: float, loss: float) -> str:
    return f"the rate {rate} is best, with a loss of {loss:.3f}"


experiment = cairn.Experiment()  # Named after this file.
steps = cairn.setting("steps", 20)

# Any program is a job too. A file of your own is given as a Path, and counts by its content.
data = experiment.command(
    "data",
    run="printf '1 2.1\\n2 3.9\\n3 6.2\\n' > points.txt",
    outputs={"points": "points.txt"},
    needs={"cpu": 1, "time": "1m"},
)

# A sweep is a loop. `at` labels each job, as in fit[rate=0.01], and makes a column of its table.
fits = [
    experiment.add(fit(data.points, rate, steps), at={"rate": rate}) for rate in (0.001, 0.01, 0.1)
]

# Outputs are references until their jobs have run, so choosing is a job as well.
best = experiment.argmin([job.loss for job in fits], "best")
summary = experiment.add(summarize(best.label["rate"], best.value))

if __name__ == "__main__":  # `python recipe.py` works too, with cairn's wheel installed.
    experiment.run()
    print(summary.result.get())
