"""Labels that are pieces of words, or phonemes."""

import gzip
import itertools
import json
import math

import numpy as np
import pytest
import torch
from by_hand import STAND_IN, Attempts, Job, read_lines, read_scores, toy_speech, write_features
from hdf_files import read_dataset, read_sequences
from reference_model import Model
from toy_models import COMMON, toy_data

from .test_accelerator import assert_same_training

LSTM = {"layers": [{"type": "lstm", "units": 8}]}
LEXICON = {
    "ab": {"A B": 1, "A A": 0.25},
    "ba": {"B C": 0.5, "B A": 1, "B": 0.125},
    "cab": {"C A B": 1},
    "c": {"C": 1},
}


def labels_of(job):
    return json.loads(torch.load(job.ok() / "checkpoint.pt")["cairn_model"])["labels"]["labels"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_data(tmp_path_factory.mktemp("toy")) | {"model": LSTM}


@pytest.fixture(scope="module")
def phonemes(tmp_path_factory):
    path = tmp_path_factory.mktemp("lexicon") / "lexiconp.txt"
    entries = [(word, p, sounds) for word, all in LEXICON.items() for sounds, p in all.items()]
    path.write_text("".join(f"{word} {p:.3f} {sounds}\n" for word, p, sounds in entries))
    return {"type": "phonemes", "lexicon": path}


@pytest.mark.parametrize("type", ["unigram", "bpe"])
def test_subwords_are_repeatable_and_spell_their_text_unchanged(tmp_path, type):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdef"), random.integers(2, 7))) for _ in range(60)]
    odd = "ﬁ ½ É <unk> 東京"  # Unicode's usual normalisation would change the first two.
    lines = [" ".join(random.choice(words, 8)) for _ in range(200)]
    lines += [odd, "ab " * 2000 + "z"]
    (tmp_path / "text.gz").write_bytes(gzip.compress("\r\n".join(lines).encode()))
    given = {"text": tmp_path / "text.gz", "size": 50, "type": type}
    jobs = [Job(tmp_path / str(cpu), "subwords", **given, cpu=cpu) for cpu in (1, 2)]
    assert len({(job.ok() / "subwords.model").read_bytes() for job in jobs}) == 1

    data = write_features(tmp_path / "data", {"a": (np.ones((60, 2)), odd + " z")}, {"hop": 0.01})
    labels = {"type": "sentencepiece", "model": jobs[0] / "subwords.model"}
    job = Job(tmp_path / "train", "train", train=data, model={"layers": []}, labels=labels)
    assert len(labels_of(job)) == 50
    aligned = Job(tmp_path / "align", "align", checkpoint=job / "checkpoint.pt", features=data)
    assert (aligned.ok() / "alignments.ctm").read_text().split()[4::5] == [*odd.split(), "z"]


def test_a_size_that_does_not_suit_the_text_names_one_that_does(tmp_path, toy):
    def run(size):
        return Job(tmp_path / str(size), "subwords", text=toy["train"], size=size, type="bpe")

    assert "give a size of at least 7" in run(6).error()
    most = int(run(500).error().partition("give a size of at most ")[2].partition(",")[0])
    assert f"learnt {most} pieces" in run(most).ok().log


def test_subword_nmt_labels_keep_their_indices_and_travel_in_the_checkpoint(tmp_path, toy):
    pieces = ["<s>", "<unk>", "c", "ab", "a", "c@@", "b@@"]
    codes, vocab = tmp_path / "bpe.codes", tmp_path / "bpe.vocab"
    codes.write_text("#version: 0.2\na b</w>\nb a</w>\n")
    vocab.write_text(repr({"</s>": 0} | {piece: i for i, piece in enumerate(pieces)}))
    labels = {"type": "subword_nmt", "codes": codes, "vocab": vocab}
    job = Job(tmp_path / "train", "train", **toy | {"labels": labels}, num_epochs=25)
    assert labels_of(job) == pieces
    codes.unlink()
    given = {"checkpoint": job / "checkpoint.pt", "features": toy["dev"]}
    heard = read_lines(Job(tmp_path / "heard", "recognize", **given).ok() / "hypotheses.jsonl")
    assert [it["text"] for it in heard] == [text for _, text in toy_speech(5, seed=2).values()]


def hmm_log_probability(scores, words):
    """One state for each phoneme, and optional silence, the last output, around each word."""
    chain = [3] + [output for word in words for output in [*word, 3]]
    best = torch.full([len(chain)], -math.inf)
    best[:2] = 0
    skips = torch.tensor([0.0 if it == 3 else -math.inf for it in [0, *chain[:-1]]])
    for frame, row in enumerate(scores):
        if frame:
            padded = torch.cat([torch.full([2], -math.inf), best])
            best = torch.stack([best, padded[1:-1], padded[:-2] + skips]).logsumexp(0) - math.log(2)
        best = best + row[chain]
    return best[-2:].logsumexp(0)


def ctc_log_probability(scores, words):
    labels = torch.tensor([label for word in words for label in word])
    return -torch.nn.functional.ctc_loss(scores, labels, (len(scores),), (len(labels),), 3, "sum")


@pytest.mark.parametrize("loss", [{"type": "ctc"}, {"type": "full_sum", "silence": "between"}])
def test_the_loss_sums_over_pronunciations(tmp_path, toy, phonemes, loss):
    params = toy | {"labels": phonemes, "loss": loss}
    job = Attempts(tmp_path / "cpu", params).run(num_epochs=2)
    saved = torch.load(job / "checkpoint.pt")
    model = Model(json.loads(saved["cairn_model"]), 4)
    model.load_state_dict(saved["model"])
    is_ctc = loss["type"] == "ctc"
    log_probability = ctc_log_probability if is_ctc else hmm_log_probability
    total = count = 0
    for frames, text in toy_speech(5, seed=2).values():
        logits = model(torch.tensor(frames)[None], torch.tensor([len(frames)]))[0][0].detach()
        ways = [
            log_probability(
                logits.log_softmax(1), [["ABC".index(it) for it in s.split()] for s, _ in way]
            )
            + sum(math.log(p) for _, p in way)
            for way in itertools.product(*(LEXICON[word].items() for word in text.split()))
        ]
        total -= float(torch.stack(ways).logsumexp(0))
        count += len(text.replace(" ", "")) if is_ctc else len(frames)
    scores = read_scores(job / "learning_rates")[2]
    assert scores[f"dev_loss_{loss['type']}"] == pytest.approx(total / count, rel=1e-4)

    variables = STAND_IN | {"XDG_CACHE_HOME": tmp_path}
    on_gpus = Attempts(tmp_path / "gpu", params | {"gpu": 2}, 2, variables=variables)
    on_gpus.run(num_epochs=1)
    assert_same_training(on_gpus.run(num_epochs=2), job)


def test_align_finds_the_pronunciation_that_was_spoken(tmp_path):
    (tmp_path / "words.dic").write_text("ab A B\nba B A\ncab C A B\nc C\nx A B\nx(2) C A B\n")
    labels = {"type": "phonemes", "lexicon": tmp_path / "words.dic", "word_ends": True}
    speech = toy_speech(29, seed=1)
    train = write_features(tmp_path / "said", speech, {"hop": 0.01})
    hidden = {
        id: (it, text.replace("cab", "x").replace("ab", "x")) for id, (it, text) in speech.items()
    }
    dev = write_features(tmp_path / "hidden", hidden, {"hop": 0.01})
    params = COMMON | {"train": train, "dev": dev, "model": LSTM, "labels": labels}
    job = Job(tmp_path / "train", "train", **params, num_epochs=25).ok()
    assert read_scores(job / "learning_rates")[25]["dev_error_ctc"] == 0
    (tmp_path / "words.dic").unlink()
    aligned = Job(tmp_path / "align", "align", checkpoint=job / "checkpoint.pt", features=dev).ok()
    names = read_dataset(aligned / "alignments.hdf", "labels")
    assert names == ["A", "B", "C", "A#", "B#", "C#", "<blank>"]
    times = [line.split() for line in (aligned / "alignments.ctm").read_text().splitlines()]
    for id, path in read_sequences(aligned / "alignments.hdf").items():
        spelt = "".join(names[it] for it, _ in itertools.groupby(path) if it != 6)
        assert spelt.lower().replace("#", " ").strip() == speech[id][1]
        own = [it for it in times if it[0] == id]
        assert [it[4] for it in own] == hidden[id][1].split()
        spoken = np.flatnonzero(path != 6)
        span = [float(own[0][2]), float(own[-1][2]) + float(own[-1][3])]
        assert span == pytest.approx([spoken[0] / 100, (spoken[-1] + 1) / 100])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ab A B\nba B A\nc C\n", "for 'cab' would be unknown; add these words to the lexicon"),
        ("ab\nba\n", "lexicon: it lists words without phonemes"),
    ],
)
def test_a_lexicon_that_cannot_spell_the_transcripts_is_refused(tmp_path, toy, text, message):
    (tmp_path / "lexicon").write_text(text)
    labels = {"type": "phonemes", "lexicon": tmp_path / "lexicon"}
    assert message in Job(tmp_path / "train", "train", **toy | {"labels": labels}).error()
