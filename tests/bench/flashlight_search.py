"""Decodes stored scores with flashlight-text and KenLM, for bench_search.py.

It reads a recognize job's parameters as JSON, and prints the texts and its CPU seconds.
"""

import json
import math
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from flashlight.lib.text import decoder, dictionary
from flashlight.lib.text.decoder.kenlm import KenLM


def main():
    params = json.load(sys.stdin)
    search, file = params["search"], h5py.File(params["scores"])
    labels = list(file["labels"].asstr())
    space, blank = labels.index(" "), len(labels) - 1
    words = Path(search["lexicon"]).read_text().split()
    table = dictionary.Dictionary([*words, "<unk>"])
    lm = KenLM(search["lm"], table)

    began = time.process_time()
    trie, start = decoder.Trie(len(labels), space), lm.start(False)
    for number, word in enumerate(words):
        trie.insert([labels.index(it) for it in word + " "], number, lm.score(start, number)[1])
    trie.smear(decoder.SmearingMode.MAX)
    options = decoder.LexiconDecoderOptions(
        beam_size=search["size"],
        beam_size_token=len(labels),
        beam_threshold=search["threshold"],
        lm_weight=search["lm_scale"] * math.log(10),  # Its scores are logarithms to the base ten.
        word_score=search["word_bonus"],
        unk_score=-math.inf,
        sil_score=0,
        log_add=True,
        criterion_type=decoder.CriterionType.CTC,
    )
    searcher = decoder.LexiconDecoder(options, trie, lm, space, blank, len(words), [], False)
    preparing, searching, texts = time.process_time() - began, 0, []
    # It ends a word only with a space.
    last_frame = np.where(np.arange(len(labels)) == space, 0, -1e3)[None].astype("float32")
    ends = np.cumsum(file["seqLengths"][:, 0])
    for first, end in zip([0, *ends], ends, strict=False):
        scores = np.concatenate([file["inputs"][first:end], last_frame])
        began = time.process_time()
        found = searcher.decode(scores.ctypes.data, *scores.shape)[0].words
        searching += time.process_time() - began
        texts.append(" ".join(words[it] for it in found if it >= 0))
    json.dump({"texts": texts, "preparing": preparing, "searching": searching}, sys.stdout)


if __name__ == "__main__":
    main()
