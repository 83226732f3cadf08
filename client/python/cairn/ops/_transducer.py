"""The transducer losses. Unlike elsewhere in cairn.ops, the batch comes first.

U is the width of targets (B,U). A predictor has U + 1 positions: one before each label, and one
after the last. By default the last class is the blank.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ._library import operators


class PrunedTransducerLoss(NamedTuple):
    """Two losses (B). Train on both, since only `simple` teaches a model to place the bands."""

    pruned: Tensor
    simple: Tensor


def transducer_loss(
    logits: Tensor,
    logit_lengths: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank_index: int = -1,
    zero_infinity: bool = False,
) -> Tensor:
    """The transducer (RNN-T) loss (B) of a joiner's unnormalised logits (B,T,U+1,V).

    Without a path the loss is +inf, or 0 with zero_infinity, and the gradient is zero.
    """
    sequences = (logit_lengths, targets, target_lengths, blank_index, zero_infinity)
    return cast(Tensor, operators.transducer_loss(logits, *sequences))


def pruned_transducer_loss(
    encoded: Tensor,
    predicted: Tensor,
    joiner: Callable[[Tensor, Tensor], Tensor],
    encoder_logits: Tensor,
    predictor_logits: Tensor,
    logit_lengths: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank_index: int = -1,
    zero_infinity: bool = False,
    band: int = 5,
    predictor_only_scale: float = 0.0,
    encoder_only_scale: float = 0.0,
    pieces: int = 4,
) -> PrunedTransducerLoss:
    """The transducer loss on `band` positions of each frame, which never makes (B,T,U+1,V).

    The positions are chosen by simple_transducer_loss, from encoder_logits (B,T,V) and
    predictor_logits (B,U+1,V). `joiner` gets encoded (B,T,E) as (b,T,1,E) and predicted (B,U+1,P)
    on the bands as (b,T,band,P), and returns logits (b,T,band,V). It is called for up to `pieces`
    parts of the batch in turn, so that its temporary tensors are those of one part. A compiled or
    exported graph takes the batch whole.

    A sequence with more than frames * (band - 1) labels has no path through the bands. Its pruned
    loss is +inf, or 0 with zero_infinity, and only its simple loss has a gradient.
    """
    if pieces < 1:
        raise ValueError(f"pieces is {pieces} but must be at least 1")
    _require_rows("encoded", encoded, "encoder_logits", encoder_logits)
    _require_rows("predicted", predicted, "predictor_logits", predictor_logits)
    sequences = (logit_lengths, targets, target_lengths, blank_index, zero_infinity)
    simple, starts = simple_transducer_loss(
        encoder_logits, predictor_logits, *sequences, band, predictor_only_scale, encoder_only_scale
    )
    vectors = (_zero_padding(encoded, logit_lengths), _zero_padding(predicted, target_lengths, 1))

    def loss_of_part(frames: Tensor, positions: Tensor, starts: Tensor, *labels: Tensor) -> Tensor:
        on_bands = gather_bands(positions, starts, band)
        logits = joiner(frames.unsqueeze(2), on_bands)
        expected = (*on_bands.shape[:3], encoder_logits.shape[2])
        if logits.shape != expected:
            raise ValueError(
                f"joiner returned the shape {tuple(logits.shape)} but must return {expected}: the "
                "sequences that it was given, the frames, the band and the classes of "
                "encoder_logits. If it needs the whole batch at once, pass pieces=1"
            )
        return cast(
            Tensor,
            operators.banded_transducer_loss(logits, starts, *labels, blank_index, zero_infinity),
        )

    whole = (*vectors, starts, logit_lengths, targets, target_lengths)
    if torch.compiler.is_compiling():  # Parts would tie the graph to some sizes of the batch.
        return PrunedTransducerLoss(loss_of_part(*whole), simple)
    parts = [it.chunk(pieces) for it in whole]
    losses = [loss_of_part(*part) for part in zip(*parts, strict=True)]
    return PrunedTransducerLoss(torch.cat(losses), simple)


def _zero_padding(vectors: Tensor, lengths: Tensor, more: int = 0) -> Tensor:
    """The joiner also runs on padding, from where a NaN would spread through its backward pass."""
    ends = lengths.to(vectors.device, torch.int64, non_blocking=True) + more
    is_real = torch.arange(vectors.shape[1], device=vectors.device) < ends[:, None]
    return torch.where(is_real[:, :, None], vectors, 0)


def _require_rows(name: str, vectors: Tensor, logits_name: str, logits: Tensor) -> None:
    if vectors.dim() != 3 or vectors.shape[:2] != logits.shape[:2]:
        raise ValueError(
            f"{name} has shape {tuple(vectors.shape)} but must have three axes, and the first two "
            f"of {logits_name}, which has shape {tuple(logits.shape)}"
        )


def simple_transducer_loss(
    encoder_logits: Tensor,
    predictor_logits: Tensor,
    logit_lengths: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank_index: int = -1,
    zero_infinity: bool = False,
    band: int = 5,
    predictor_only_scale: float = 0.0,
    encoder_only_scale: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The loss (B) of a joiner that adds encoder_logits (B,T,V) and predictor_logits (B,U+1,V).

    Also returns band_starts (B,T): for each frame, the first of the `band` positions that most
    paths pass through. The scales mix in the log probabilities of the predictor alone, and of the
    encoder with the predictor's mean distribution over the sequence.
    """
    sequences = (logit_lengths, targets, target_lengths, blank_index, zero_infinity)
    options = (band, predictor_only_scale, encoder_only_scale)
    return cast(
        tuple[Tensor, Tensor],
        operators.simple_transducer_loss(encoder_logits, predictor_logits, *sequences, *options),
    )


def gather_bands(predicted: Tensor, band_starts: Tensor, band: int) -> Tensor:
    """The rows of predicted (B,U+1,P) on each frame's band, as (B,T,min(band,U+1),P).

    A place beyond the last position holds zeros.
    """
    return cast(Tensor, operators.gather_bands(predicted, band_starts, band))


def banded_transducer_loss(
    logits: Tensor,
    band_starts: Tensor,
    logit_lengths: Tensor,
    targets: Tensor,
    target_lengths: Tensor,
    blank_index: int = -1,
    zero_infinity: bool = False,
) -> Tensor:
    """transducer_loss over the paths that stay within the bands, from their logits (B,T,band,V)."""
    sequences = (logit_lengths, targets, target_lengths, blank_index, zero_infinity)
    return cast(Tensor, operators.banded_transducer_loss(logits, band_starts, *sequences))
