"""A training as people write it in PyTorch, on toy speech, to compare the trainer with."""

import cairn
import torch
from torch.nn.utils.rnn import pad_sequence

WORDS = ["ab", "ba", "c", "cab"]


def batch_of(sequences, ids, step=1):
    frames = [torch.from_numpy(sequences[id][0]) for id in ids]
    labels = [torch.tensor([WORDS.index(it) for it in sequences[id][1].split()]) for id in ids]
    padded = [
        (pad_sequence(it, batch_first=True), torch.tensor([len(row) for row in it]))
        for it in (frames, labels)
    ]
    return cairn.Batch(*padded[0], *padded[1], step=step, ids=tuple(ids))


def ctc_step(model, batch):
    logits, lengths = model(batch.inputs, batch.input_lengths)
    scores = logits.log_softmax(2).transpose(0, 1)
    total = torch.nn.functional.ctc_loss(
        scores, batch.labels, lengths, batch.label_lengths, len(WORDS), "sum"
    )
    return {"ctc": cairn.Loss(total, batch.label_lengths.sum())}


def minimised(model, step, batches):
    """The sum of scale * total / count, with totals and counts summed over the batches."""
    results = [step(model, it) for it in batches]
    losses = [
        [it[name] for it in results if name in it] for name in {n for it in results for n in it}
    ]
    return sum(
        own[0].scale * sum(it.total for it in own) / sum(it.count for it in own)
        for own in losses
        if own[0].scale
    )


def train(model, step, optimizer, updates, max_norm=None, before=lambda number: None):
    """Makes one update for each list of batches in `updates`, and calls `before` ahead of each."""
    for number, batches in enumerate(updates, 1):
        before(number)
        optimizer.zero_grad()
        minimised(model.train(), step, batches).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
    return model


def assert_has_weights(job, model, tolerance=1e-5):
    found = torch.load(job / "checkpoint.pt")["model"]
    torch.testing.assert_close(
        found, dict(model.state_dict()), atol=tolerance, rtol=0, check_dtype=False
    )
