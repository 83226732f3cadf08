"""Transcripts are split as subword-nmt itself splits them."""

import io
import itertools

import numpy as np
import pytest
from by_hand import Job, write_features
from hdf_files import read_sequences

apply_bpe = pytest.importorskip("subword_nmt.apply_bpe")
learn_bpe = pytest.importorskip("subword_nmt.learn_bpe")


def test_the_pieces_are_subword_nmts(tmp_path):
    random = np.random.default_rng(0)
    letters = list("aaabcé'")

    def sentence():
        return " ".join("".join(random.choice(letters, random.integers(1, 9))) for _ in range(10))

    codes = io.StringIO()
    learn_bpe.learn_bpe([sentence() for _ in range(300)], codes, 200)
    texts = [sentence() for _ in range(100)]
    used = sorted({it for text in texts for it in apply_bpe.BPE(codes).segment(text).split()})
    # Merges whose result is missing must be undone.
    pieces = sorted({*used[::2], *letters, *(f"{it}@@" for it in letters)})
    (tmp_path / "codes").write_text(codes.getvalue())
    (tmp_path / "vocab").write_text(repr({piece: i for i, piece in enumerate(pieces)}))
    labels = {"type": "subword_nmt", "codes": tmp_path / "codes", "vocab": tmp_path / "vocab"}
    data = write_features(
        tmp_path / "data", {str(i): (np.ones((160, 1)), it) for i, it in enumerate(texts)}
    )
    job = Job(tmp_path / "train", "train", train=data, model={"layers": []}, labels=labels).ok()
    job = Job(tmp_path / "align", "align", checkpoint=job / "checkpoint.pt", features=data).ok()
    theirs = apply_bpe.BPE(codes, vocab=set(pieces))
    paths = list(read_sequences(job / "alignments.hdf").values())
    ours = [[pieces[i] for i, _ in itertools.groupby(it) if i < len(pieces)] for it in paths]
    assert sorted(ours) == sorted(theirs.segment(it).split() for it in texts)
