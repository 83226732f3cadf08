"""`recognize` with `shards` gives the bytes that it gives without."""

import pytest
from by_hand import Job, read_lines, toy_speech, write_features
from toy_models import COMMON, LAYERS

OUTPUTS = ("hypotheses", "ctm", "nbest")
SEARCH = {"type": "beam", "size": 4}


def recognize(**params):
    return {"kind": "recognize", "with": params}


def test_the_same_bytes_from_a_model_and_from_stored_scores(cairn):
    train = write_features(cairn.folder / "train", toy_speech(29, seed=1), {"hop": 0.01})
    write_features(cairn.folder / "test", toy_speech(150, seed=2), {"hop": 0.01})
    params = COMMON | {"train": train, "model": {"layers": LAYERS["blstm"]}, "num_epochs": 8}
    checkpoint = Job(cairn.folder / "job", "train", **params).ok() / "checkpoint.pt"
    given = {"checkpoint": "$model", "features": "$test"}
    # The data makes three batches, so one of four shards has none.
    jobs = {
        "forward": {"kind": "forward", "with": given},
        "direct": recognize(**given, search=SEARCH, shards="$n") | {"for": {"n": [1, 4]}},
        "stored": recognize(scores="$forward.scores", search=SEARCH, shards="$n")
        | {"for": {"n": [1, 2]}},
    }
    cairn("run", cairn.experiment(jobs, inputs={"model": str(checkpoint), "test": "test"}))
    for job, count in (("direct", 4), ("stored", 2)):
        for output in OUTPUTS:
            whole, merged = (cairn.path(f"{job}[n={n}].{output}").read_bytes() for n in (1, count))
            assert whole == merged != b""
    shares = [read_lines(cairn.path(f"direct_shard_{i}[n=4].hypotheses")) for i in (1, 2, 3, 4)]
    assert [len(share) for share in shares] == [64, 64, 22, 0]


def plan(cairn, status=0, **params):
    cairn.write("scores", "")
    jobs = {"r": recognize(scores="$scores", **params)}
    return cairn(
        "plan", cairn.experiment(jobs, inputs={"scores": "scores"}), "--json", status=status
    )


def test_one_shard_is_the_job_itself(cairn):
    assert plan(cairn, shards=1).stdout == plan(cairn).stdout


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"shards": 0}, "shards: must be at least 1"),
        ({"shards": 10**6}, "shards: must be at most 1000"),
        ({"shards": "$scores"}, "shards: write a whole number"),
        ({"shards": 2, "shard": {"index": 0, "count": 2}}, "shard: `shards` sets it"),
    ],
)
def test_mistakes(cairn, params, message):
    assert message in plan(cairn, status=2, **params).stderr
