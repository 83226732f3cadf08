"""The types of nested parameters.

Written by `./dev generate` from the declarations in proto/spec.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from ._graph import (
    BoolParam,
    FloatParam,
    IntParam,
    PathParam,
    TextParam,
    Value,
)

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class CorpusNormalize(TypedDict):
    """What to do to the transcripts, apart from marks such as [noise] and <unk>.

    letter_case: The case of the letters.
    punctuation: Removing it spares what is part of a word, as in don't and 3.5.
    keep: Further characters that are not removed, such as a hyphen.
    unicode: The normal form.
    """

    letter_case: NotRequired[Literal["keep", "lower", "upper"] | Value | None]
    punctuation: NotRequired[Literal["keep", "remove"] | Value | None]
    keep: NotRequired[TextParam | None]
    unicode: NotRequired[Literal["keep", "nfc", "nfkc", "nfd", "nfkd"] | Value | None]


class CorpusHoldOut(TypedDict):
    """Store a part of the utterances as the output `held_out` instead.

    by: What is never on both sides.
    share: The share of them to draw.
    count: Or how many of them to draw.
    names: Or which of them.
    seed: Decides the draw.
    """

    by: NotRequired[Literal["speaker", "recording", "utterance"] | Value | None]
    share: NotRequired[FloatParam | None]
    count: NotRequired[IntParam | None]
    names: NotRequired[Sequence[TextParam] | None]
    seed: NotRequired[IntParam | None]


class NgramLabelsCharacters(TypedDict):
    """The characters of the training transcripts."""

    type: Literal["characters"]


class NgramLabelsWords(TypedDict):
    """The words of the training transcripts."""

    type: Literal["words"]


class NgramLabelsSentencepiece(TypedDict):
    """The pieces of a SentencePiece model.

    model: Its .model file.
    """

    type: Literal["sentencepiece"]
    model: PathParam


class NgramLabelsSubwordNmt(TypedDict):
    """The pieces of subword-nmt's byte pair encoding.

    codes: Its merges, such as bpe.codes.
    vocab: RETURNN's dict of pieces and indices, such as bpe.vocab, or subword-nmt's list.
    """

    type: Literal["subword_nmt"]
    codes: PathParam
    vocab: PathParam


class NgramLabelsPhonemes(TypedDict):
    """The phonemes of a lexicon.

    lexicon: In Bliss's, Kaldi's or Sphinx's format.
    word_ends: Whether a word's last phoneme is a label of its own, such as AH#.
    """

    type: Literal["phonemes"]
    lexicon: PathParam
    word_ends: NotRequired[BoolParam | None]


class NgramLabelsList(TypedDict):
    """Given ones, in the order of the outputs.

    labels: The labels.
    file: Or a file of them: one on each line, with or without its number, or JSON.
    blank: By default <blank>, <blk>, <pad> or [PAD]; without any, one is added.
    unit: Whether labels are characters or pieces, of which the longest that fits is taken, or
        whole words.
    word_boundary: The label between words; by default ▁, the space, <space> or |.
    """

    type: Literal["list"]
    labels: NotRequired[Sequence[TextParam] | None]
    file: NotRequired[PathParam | None]
    blank: NotRequired[TextParam | None]
    unit: NotRequired[Literal["characters", "words"] | Value | None]
    word_boundary: NotRequired[TextParam | None]


class NgramLabelsClasses(TypedDict):
    """The class indices in HDF data.

    stream: The stream that holds them.
    """

    type: Literal["classes"]
    stream: NotRequired[TextParam | None]


class NgramLabelsAlignments(TypedDict):
    """The class indices in other HDF files, such as `align` writes.

    train: For the training data.
    dev: For the dev data.
    """

    type: Literal["alignments"]
    train: NotRequired[PathParam | None]
    dev: NotRequired[PathParam | None]


NgramLabels: TypeAlias = (
    NgramLabelsCharacters
    | NgramLabelsWords
    | NgramLabelsSentencepiece
    | NgramLabelsSubwordNmt
    | NgramLabelsPhonemes
    | NgramLabelsList
    | NgramLabelsClasses
    | NgramLabelsAlignments
)


class PerplexityLabelsCharacters(TypedDict):
    """The characters of the training transcripts."""

    type: Literal["characters"]


class PerplexityLabelsWords(TypedDict):
    """The words of the training transcripts."""

    type: Literal["words"]


class PerplexityLabelsSentencepiece(TypedDict):
    """The pieces of a SentencePiece model.

    model: Its .model file.
    """

    type: Literal["sentencepiece"]
    model: PathParam


class PerplexityLabelsSubwordNmt(TypedDict):
    """The pieces of subword-nmt's byte pair encoding.

    codes: Its merges, such as bpe.codes.
    vocab: RETURNN's dict of pieces and indices, such as bpe.vocab, or subword-nmt's list.
    """

    type: Literal["subword_nmt"]
    codes: PathParam
    vocab: PathParam


class PerplexityLabelsPhonemes(TypedDict):
    """The phonemes of a lexicon.

    lexicon: In Bliss's, Kaldi's or Sphinx's format.
    word_ends: Whether a word's last phoneme is a label of its own, such as AH#.
    """

    type: Literal["phonemes"]
    lexicon: PathParam
    word_ends: NotRequired[BoolParam | None]


class PerplexityLabelsList(TypedDict):
    """Given ones, in the order of the outputs.

    labels: The labels.
    file: Or a file of them: one on each line, with or without its number, or JSON.
    blank: By default <blank>, <blk>, <pad> or [PAD]; without any, one is added.
    unit: Whether labels are characters or pieces, of which the longest that fits is taken, or
        whole words.
    word_boundary: The label between words; by default ▁, the space, <space> or |.
    """

    type: Literal["list"]
    labels: NotRequired[Sequence[TextParam] | None]
    file: NotRequired[PathParam | None]
    blank: NotRequired[TextParam | None]
    unit: NotRequired[Literal["characters", "words"] | Value | None]
    word_boundary: NotRequired[TextParam | None]


class PerplexityLabelsClasses(TypedDict):
    """The class indices in HDF data.

    stream: The stream that holds them.
    """

    type: Literal["classes"]
    stream: NotRequired[TextParam | None]


class PerplexityLabelsAlignments(TypedDict):
    """The class indices in other HDF files, such as `align` writes.

    train: For the training data.
    dev: For the dev data.
    """

    type: Literal["alignments"]
    train: NotRequired[PathParam | None]
    dev: NotRequired[PathParam | None]


PerplexityLabels: TypeAlias = (
    PerplexityLabelsCharacters
    | PerplexityLabelsWords
    | PerplexityLabelsSentencepiece
    | PerplexityLabelsSubwordNmt
    | PerplexityLabelsPhonemes
    | PerplexityLabelsList
    | PerplexityLabelsClasses
    | PerplexityLabelsAlignments
)


class RecognizeSearchGreedy(TypedDict):
    """The best output of each frame or step.

    max_labels_per_frame: For a transducer, the most on one frame; by default what its pruning
        allows, or 16.
    ctc_weight: For an attention model, CTC's share of the scores; by default as in training.
    max_length: For an attention model, the most labels; by default 10 and two for each
        encoded frame.
    """

    type: Literal["greedy"]
    max_labels_per_frame: NotRequired[IntParam | None]
    ctc_weight: NotRequired[FloatParam | None]
    max_length: NotRequired[IntParam | None]


class RecognizeSearchBeamRescoring(TypedDict):
    """Add a further model's scores to those texts, and choose again.

    lm: An ARPA file, or the checkpoint of a neural language model.
    scale: Multiplies its natural logarithms.
    word_bonus: Is added for each word.
    """

    lm: PathParam
    scale: NotRequired[FloatParam | None]
    word_bonus: NotRequired[FloatParam | None]


class RecognizeSearchBeam(TypedDict):
    """Beam search, also with a lexicon and a language model.

    size: The prefixes kept after each frame or step.
    threshold: For CTC and full_sum, a prefix whose score is further below the best is
        dropped.
    lexicon: The only words that are recognised; for phonemes, by default the model's.
    lm: An ARPA file, or the checkpoint of a neural language model.
    lm_scale: Multiplies its natural logarithms; by default 1.
    lm_unit: What its tokens are; by default, what most of them look like.
    word_bonus: Is added for each word.
    internal_lm_scale: The language model that the speech model has learnt is taken away with
        this factor.
    internal_lm: A model of the training transcripts' labels that stands for it; by default a
        transducer or decoder that hears nothing.
    nbest: The most texts that are listed, and rescored, for an utterance.
    rescoring: Add a further model's scores to those texts, and choose again.
    max_labels_per_frame: For a transducer, the most on one frame; by default what its pruning
        allows, or 16.
    ctc_weight: For an attention model, CTC's share of the scores; by default as in training.
    max_length: For an attention model, the most labels; by default 10 and two for each
        encoded frame.
    length_exponent: For an attention model, scores are divided by the length to this power;
        by default 1.
    """

    type: Literal["beam"]
    size: NotRequired[IntParam | None]
    threshold: NotRequired[FloatParam | None]
    lexicon: NotRequired[PathParam | None]
    lm: NotRequired[PathParam | None]
    lm_scale: NotRequired[FloatParam | None]
    lm_unit: NotRequired[Literal["words", "labels"] | Value | None]
    word_bonus: NotRequired[FloatParam | None]
    internal_lm_scale: NotRequired[FloatParam | None]
    internal_lm: NotRequired[PathParam | None]
    nbest: NotRequired[IntParam | None]
    rescoring: NotRequired[RecognizeSearchBeamRescoring | None]
    max_labels_per_frame: NotRequired[IntParam | None]
    ctc_weight: NotRequired[FloatParam | None]
    max_length: NotRequired[IntParam | None]
    length_exponent: NotRequired[FloatParam | None]


RecognizeSearch: TypeAlias = RecognizeSearchGreedy | RecognizeSearchBeam


class RecognizeShard(TypedDict):
    """Search only a part of the data; `shards` adds such jobs.

    index: Which, from 0.
    count: Of how many.
    """

    index: IntParam
    count: IntParam


class ForwardTransform(TypedDict):
    """A function of each sequence's outputs [frames, outputs], whose result is stored.

    python: FILE:FUNCTION, which returns a tensor or an array.
    args: The function's keyword arguments; a value may be a list or a map.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    """

    python: TextParam
    args: NotRequired[Mapping[str, Any] | None]
    folder: NotRequired[TextParam | None]


class TrainTrainSet(TypedDict):
    """data: What `train` takes.
    weight: How often an epoch sees it; 0.5 is one half after the other.
    alignments: Its HDF file of classes, for labels of the type `alignments`.
    """

    data: PathParam
    weight: NotRequired[FloatParam | None]
    alignments: NotRequired[PathParam | None]


class TrainDevSet(TypedDict):
    """name: With `clean`, its scores are dev_clean_loss_ctc and so on.
    data: What `dev` takes.
    alignments: Its HDF file of classes, for labels of the type `alignments`.
    """

    name: TextParam
    data: PathParam
    alignments: NotRequired[PathParam | None]


class TrainModelLayerNormalize(TypedDict):
    """Remove the training data's mean and variance; the first layer only."""

    type: Literal["normalize"]


class TrainModelLayerStack(TypedDict):
    """Join neighbouring frames into one, which shortens the sequence.

    frames: How many.
    """

    type: Literal["stack"]
    frames: IntParam


class TrainModelLayerLinear(TypedDict):
    """An affine map of each frame.

    units: The output's size.
    activation: Applied after it.
    """

    type: Literal["linear"]
    units: IntParam
    activation: NotRequired[
        Literal["none", "relu", "gelu", "silu", "tanh", "sigmoid"] | Value | None
    ]


class TrainModelLayerDropout(TypedDict):
    """Zero values at random while training.

    rate: The share that is dropped.
    """

    type: Literal["dropout"]
    rate: FloatParam


class TrainModelLayerLstm(TypedDict):
    """One LSTM layer.

    units: The state's size in each direction.
    bidirectional: Also read backwards, which doubles the output.
    """

    type: Literal["lstm"]
    units: IntParam
    bidirectional: NotRequired[BoolParam | None]


class TrainModelLayerEmbedding(TypedDict):
    """A vector for each class; the first layer, if the frames are class indices.

    units: The vector's size.
    """

    type: Literal["embedding"]
    units: IntParam


class TrainModelLayerLayerNorm(TypedDict):
    """Normalise each frame."""

    type: Literal["layer_norm"]


class TrainModelLayerBatchNorm(TypedDict):
    """Normalise each value over the batch, padding excluded."""

    type: Literal["batch_norm"]


class TrainModelLayerConvSubsampling(TypedDict):
    """Convolutions that each halve time and features, then a linear layer.

    units: The output's size.
    convolutions: How many; two shorten the sequence to a quarter.
    channels: Of each convolution.
    """

    type: Literal["conv_subsampling"]
    units: IntParam
    convolutions: NotRequired[IntParam | None]
    channels: NotRequired[IntParam | None]


class TrainModelLayerConformer(TypedDict):
    """Conformer blocks, as wide as their input.

    blocks: How many.
    heads: Of the attention.
    expansion: How much wider the feed-forward layers are.
    kernel_size: Of the depthwise convolution; odd.
    conv_norm: What follows that convolution.
    dropout: After each part.
    attention_dropout: On the attention weights.
    positions: Transformer-XL's relative ones, or rotary ones.
    causal: A frame sees no later one.
    chunk_size: Or none after its own chunk of so many of this layer's frames.
    left_context: With either, the most frames that it attends to before itself or its chunk.
    """

    type: Literal["conformer"]
    blocks: NotRequired[IntParam | None]
    heads: NotRequired[IntParam | None]
    expansion: NotRequired[IntParam | None]
    kernel_size: NotRequired[IntParam | None]
    conv_norm: NotRequired[Literal["layer", "batch"] | Value | None]
    dropout: NotRequired[FloatParam | None]
    attention_dropout: NotRequired[FloatParam | None]
    positions: NotRequired[Literal["relative", "rotary"] | Value | None]
    causal: NotRequired[BoolParam | None]
    chunk_size: NotRequired[IntParam | None]
    left_context: NotRequired[IntParam | None]


class TrainModelLayerTransformer(TypedDict):
    """Transformer blocks, as wide as their input.

    blocks: How many.
    heads: Of the attention.
    expansion: How much wider the feed-forward layers are.
    dropout: After each part.
    attention_dropout: On the attention weights.
    positions: Rotary ones, or sinusoids that are added to the input.
    causal: A frame sees no later one.
    chunk_size: Or none after its own chunk of so many of this layer's frames.
    left_context: With either, the most frames that it attends to before itself or its chunk.
    """

    type: Literal["transformer"]
    blocks: NotRequired[IntParam | None]
    heads: NotRequired[IntParam | None]
    expansion: NotRequired[IntParam | None]
    dropout: NotRequired[FloatParam | None]
    attention_dropout: NotRequired[FloatParam | None]
    positions: NotRequired[Literal["rotary", "sinusoidal"] | Value | None]
    causal: NotRequired[BoolParam | None]
    chunk_size: NotRequired[IntParam | None]
    left_context: NotRequired[IntParam | None]


TrainModelLayer: TypeAlias = (
    TrainModelLayerNormalize
    | TrainModelLayerStack
    | TrainModelLayerLinear
    | TrainModelLayerDropout
    | TrainModelLayerLstm
    | TrainModelLayerEmbedding
    | TrainModelLayerLayerNorm
    | TrainModelLayerBatchNorm
    | TrainModelLayerConvSubsampling
    | TrainModelLayerConformer
    | TrainModelLayerTransformer
)


class TrainModel(TypedDict):
    """The network: built-in layers, or a PyTorch module.

    layers: In order; a linear layer onto the labels is added.
    python: FILE:FUNCTION, which returns a torch.nn.Module.
    args: The function's keyword arguments; a value may be a list or a map.
    captured: A `capture` job's model; `python` adds such a job.
    """

    layers: NotRequired[Sequence[TrainModelLayer] | None]
    python: NotRequired[TextParam | None]
    args: NotRequired[Mapping[str, Any] | None]
    captured: NotRequired[PathParam | None]


TrainStartFrom = TypedDict(
    "TrainStartFrom",
    {"checkpoint": "PathParam", "except": "NotRequired[Sequence[TextParam] | None]"},
)


class TrainFrontEndLogMel(TypedDict):
    """The frames that `features` computes.

    sample_rate: In Hz; audio at any other rate is converted.
    num_mels: The number of filters.
    window: A frame's length in seconds.
    hop: Seconds from one frame to the next.
    min_frequency: The lowest filter's lower edge in Hz.
    max_frequency: The highest filter's upper edge; by default half the rate.
    normalize: What to remove from each utterance, filter by filter.
    convention: How frames are cut and filtered; sherpa-onnx needs Kaldi's way.
    """

    type: Literal["log_mel"]
    sample_rate: NotRequired[IntParam | None]
    num_mels: NotRequired[IntParam | None]
    window: NotRequired[FloatParam | None]
    hop: NotRequired[FloatParam | None]
    min_frequency: NotRequired[FloatParam | None]
    max_frequency: NotRequired[FloatParam | None]
    normalize: NotRequired[Literal["none", "mean", "mean_variance"] | Value | None]
    convention: NotRequired[Literal["plain", "kaldi"] | Value | None]


class TrainFrontEndWaveform(TypedDict):
    """The samples themselves.

    sample_rate: In Hz; audio at any other rate is converted.
    normalize: What to remove from each utterance.
    """

    type: Literal["waveform"]
    sample_rate: NotRequired[IntParam | None]
    normalize: NotRequired[Literal["none", "mean", "mean_variance"] | Value | None]


TrainFrontEnd: TypeAlias = TrainFrontEndLogMel | TrainFrontEndWaveform


class TrainLabelsCharacters(TypedDict):
    """The characters of the training transcripts."""

    type: Literal["characters"]


class TrainLabelsWords(TypedDict):
    """The words of the training transcripts."""

    type: Literal["words"]


class TrainLabelsSentencepiece(TypedDict):
    """The pieces of a SentencePiece model.

    model: Its .model file.
    """

    type: Literal["sentencepiece"]
    model: PathParam


class TrainLabelsSubwordNmt(TypedDict):
    """The pieces of subword-nmt's byte pair encoding.

    codes: Its merges, such as bpe.codes.
    vocab: RETURNN's dict of pieces and indices, such as bpe.vocab, or subword-nmt's list.
    """

    type: Literal["subword_nmt"]
    codes: PathParam
    vocab: PathParam


class TrainLabelsPhonemes(TypedDict):
    """The phonemes of a lexicon.

    lexicon: In Bliss's, Kaldi's or Sphinx's format.
    word_ends: Whether a word's last phoneme is a label of its own, such as AH#.
    """

    type: Literal["phonemes"]
    lexicon: PathParam
    word_ends: NotRequired[BoolParam | None]


class TrainLabelsList(TypedDict):
    """Given ones, in the order of the outputs.

    labels: The labels.
    file: Or a file of them: one on each line, with or without its number, or JSON.
    blank: By default <blank>, <blk>, <pad> or [PAD]; without any, one is added.
    unit: Whether labels are characters or pieces, of which the longest that fits is taken, or
        whole words.
    word_boundary: The label between words; by default ▁, the space, <space> or |.
    """

    type: Literal["list"]
    labels: NotRequired[Sequence[TextParam] | None]
    file: NotRequired[PathParam | None]
    blank: NotRequired[TextParam | None]
    unit: NotRequired[Literal["characters", "words"] | Value | None]
    word_boundary: NotRequired[TextParam | None]


class TrainLabelsClasses(TypedDict):
    """The class indices in HDF data.

    stream: The stream that holds them.
    """

    type: Literal["classes"]
    stream: NotRequired[TextParam | None]


class TrainLabelsAlignments(TypedDict):
    """The class indices in other HDF files, such as `align` writes.

    train: For the training data.
    dev: For the dev data.
    """

    type: Literal["alignments"]
    train: NotRequired[PathParam | None]
    dev: NotRequired[PathParam | None]


TrainLabels: TypeAlias = (
    TrainLabelsCharacters
    | TrainLabelsWords
    | TrainLabelsSentencepiece
    | TrainLabelsSubwordNmt
    | TrainLabelsPhonemes
    | TrainLabelsList
    | TrainLabelsClasses
    | TrainLabelsAlignments
)


class TrainLossCtcIntermediateCtc(TypedDict):
    """layer: It follows this one of model.layers, counted from 0.
    block: Or this block of that conformer or transformer, counted from 0.
    scale: It is added with this factor.
    """

    layer: IntParam
    block: NotRequired[IntParam | None]
    scale: NotRequired[FloatParam | None]


class TrainLossCtc(TypedDict):
    """Connectionist temporal classification; the blank is the last output, unless a list of
        labels has one.

    intermediate_ctc: Further CTC losses within the layers, each with an output layer of its
        own.
    """

    type: Literal["ctc"]
    intermediate_ctc: NotRequired[Sequence[TrainLossCtcIntermediateCtc] | None]


class TrainLossFullSum(TypedDict):
    """The sum over all paths through a left-to-right HMM of the labels.

    states_per_label: Each is an output of the model.
    loop_probability: Of staying in a state.
    silence: Where a path may be silent: nowhere, at its ends, or between labels too.
    """

    type: Literal["full_sum"]
    states_per_label: NotRequired[IntParam | None]
    loop_probability: NotRequired[FloatParam | None]
    silence: NotRequired[Literal["none", "edges", "between"] | Value | None]


class TrainLossCrossEntropy(TypedDict):
    """Against one class for each frame.

    chunk_size: Train on chunks of this many input frames.
    chunk_step: Frames from one chunk's start to the next; by default chunk_size.
    """

    type: Literal["cross_entropy"]
    chunk_size: NotRequired[IntParam | None]
    chunk_step: NotRequired[IntParam | None]


class TrainLossTransducerPredictor(TypedDict):
    """It has no state, and sees only the last labels.

    context: How many of them.
    units: The size of their embeddings, and of its layer.
    dropout: After that layer.
    """

    context: NotRequired[IntParam | None]
    units: NotRequired[IntParam | None]
    dropout: NotRequired[FloatParam | None]


class TrainLossTransducerJoiner(TypedDict):
    """It adds the predictor's output to the encoder's, and scores the outputs.

    units: The size of that sum.
    """

    units: NotRequired[IntParam | None]


class TrainLossTransducerPruning(TypedDict):
    """Run the joiner only where a simple one finds paths; {} takes the defaults.

    band: The prefixes kept for each frame, which then holds one label fewer.
    simple_scale: The simple joiner's loss is added with this factor.
    warmup_steps: Over so many updates that factor comes from 1, and the pruned loss's rises
        from 0.1 to 1.
    predictor_only_scale: The share of the simple joiner's scores that comes from the
        predictor alone.
    """

    band: NotRequired[IntParam | None]
    simple_scale: NotRequired[FloatParam | None]
    warmup_steps: NotRequired[IntParam | None]
    predictor_only_scale: NotRequired[FloatParam | None]


class TrainLossTransducer(TypedDict):
    """Of a predictor and a joiner on the model's output, which is then the encoder's.

    predictor: It has no state, and sees only the last labels.
    joiner: It adds the predictor's output to the encoder's, and scores the outputs.
    pruning: Run the joiner only where a simple one finds paths; {} takes the defaults.
    ctc_scale: A CTC loss on the encoder is added with this factor.
    """

    type: Literal["transducer"]
    predictor: NotRequired[TrainLossTransducerPredictor | None]
    joiner: NotRequired[TrainLossTransducerJoiner | None]
    pruning: NotRequired[TrainLossTransducerPruning | None]
    ctc_scale: NotRequired[FloatParam | None]


class TrainLossAttentionDecoder(TypedDict):
    """Its blocks.

    blocks: How many.
    heads: Of the attention.
    expansion: How much wider the feed-forward layers are.
    dropout: After each part.
    attention_dropout: On the attention weights.
    positions: Rotary ones, or sinusoids that are added to the input.
    units: Its width; by default the encoder's.
    """

    blocks: NotRequired[IntParam | None]
    heads: NotRequired[IntParam | None]
    expansion: NotRequired[IntParam | None]
    dropout: NotRequired[FloatParam | None]
    attention_dropout: NotRequired[FloatParam | None]
    positions: NotRequired[Literal["rotary", "sinusoidal"] | Value | None]
    units: NotRequired[IntParam | None]


class TrainLossAttentionIntermediateCtc(TypedDict):
    """layer: It follows this one of model.layers, counted from 0.
    block: Or this block of that conformer or transformer, counted from 0.
    scale: It is added with this factor.
    """

    layer: IntParam
    block: NotRequired[IntParam | None]
    scale: NotRequired[FloatParam | None]


class TrainLossAttention(TypedDict):
    """Of a Transformer decoder on the model's output, jointly with CTC.

    decoder: Its blocks.
    ctc_weight: CTC's share of the loss; with 0 the model has no output layer for it.
    label_smoothing: The share of each target that is spread over all outputs.
    intermediate_ctc: Further CTC losses within the layers, each with an output layer of its
        own.
    """

    type: Literal["attention"]
    decoder: NotRequired[TrainLossAttentionDecoder | None]
    ctc_weight: NotRequired[FloatParam | None]
    label_smoothing: NotRequired[FloatParam | None]
    intermediate_ctc: NotRequired[Sequence[TrainLossAttentionIntermediateCtc] | None]


class TrainLossLanguageModel(TypedDict):
    """Of each next label of a text, which `train` and `dev` then are."""

    type: Literal["language_model"]


class TrainLossPython(TypedDict):
    """Any losses, from a function of your own.

    step: FILE:FUNCTION, which maps the model and a cairn.Batch to a dict of cairn.Loss.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    """

    type: Literal["python"]
    step: TextParam
    folder: NotRequired[TextParam | None]


TrainLoss: TypeAlias = (
    TrainLossCtc
    | TrainLossFullSum
    | TrainLossCrossEntropy
    | TrainLossTransducer
    | TrainLossAttention
    | TrainLossLanguageModel
    | TrainLossPython
)


class TrainOptimizerAdamGroup(TypedDict):
    """match: A regular expression that is found in their names.
    learning_rate_factor: Their rate over the schedule's.
    weight_decay: In place of the optimiser's.
    frozen_until: They stay as they are for so many updates.
    frozen: They are never trained.
    """

    match: TextParam
    learning_rate_factor: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    frozen_until: NotRequired[IntParam | None]
    frozen: NotRequired[BoolParam | None]


class TrainOptimizerAdam(TypedDict):
    """As torch.optim.Adam.

    beta1: Decay of the gradient's mean.
    beta2: Decay of its square's mean.
    epsilon: Added to the denominator.
    weight_decay: For each weight whose group has none.
    groups: Settings for some weights; each comes from the first group that gives it.
    """

    type: Literal["adam"]
    beta1: NotRequired[FloatParam | None]
    beta2: NotRequired[FloatParam | None]
    epsilon: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    groups: NotRequired[Sequence[TrainOptimizerAdamGroup] | None]


class TrainOptimizerAdamwGroup(TypedDict):
    """match: A regular expression that is found in their names.
    learning_rate_factor: Their rate over the schedule's.
    weight_decay: In place of the optimiser's.
    frozen_until: They stay as they are for so many updates.
    frozen: They are never trained.
    """

    match: TextParam
    learning_rate_factor: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    frozen_until: NotRequired[IntParam | None]
    frozen: NotRequired[BoolParam | None]


class TrainOptimizerAdamw(TypedDict):
    """As torch.optim.AdamW.

    beta1: Decay of the gradient's mean.
    beta2: Decay of its square's mean.
    epsilon: Added to the denominator.
    weight_decay: For each weight whose group has none.
    groups: Settings for some weights; each comes from the first group that gives it.
    """

    type: Literal["adamw"]
    beta1: NotRequired[FloatParam | None]
    beta2: NotRequired[FloatParam | None]
    epsilon: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    groups: NotRequired[Sequence[TrainOptimizerAdamwGroup] | None]


class TrainOptimizerRadamGroup(TypedDict):
    """match: A regular expression that is found in their names.
    learning_rate_factor: Their rate over the schedule's.
    weight_decay: In place of the optimiser's.
    frozen_until: They stay as they are for so many updates.
    frozen: They are never trained.
    """

    match: TextParam
    learning_rate_factor: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    frozen_until: NotRequired[IntParam | None]
    frozen: NotRequired[BoolParam | None]


class TrainOptimizerRadam(TypedDict):
    """As torch.optim.RAdam.

    beta1: Decay of the gradient's mean.
    beta2: Decay of its square's mean.
    epsilon: Added to the denominator.
    weight_decay: For each weight whose group has none.
    decoupled_weight_decay: Decay as AdamW does.
    groups: Settings for some weights; each comes from the first group that gives it.
    """

    type: Literal["radam"]
    beta1: NotRequired[FloatParam | None]
    beta2: NotRequired[FloatParam | None]
    epsilon: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    decoupled_weight_decay: NotRequired[BoolParam | None]
    groups: NotRequired[Sequence[TrainOptimizerRadamGroup] | None]


class TrainOptimizerSgdGroup(TypedDict):
    """match: A regular expression that is found in their names.
    learning_rate_factor: Their rate over the schedule's.
    weight_decay: In place of the optimiser's.
    frozen_until: They stay as they are for so many updates.
    frozen: They are never trained.
    """

    match: TextParam
    learning_rate_factor: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    frozen_until: NotRequired[IntParam | None]
    frozen: NotRequired[BoolParam | None]


class TrainOptimizerSgd(TypedDict):
    """As torch.optim.SGD.

    momentum: The share of the last step that is kept.
    dampening: The share of the gradient that it then drops.
    nesterov: Look ahead along the momentum.
    weight_decay: For each weight whose group has none.
    groups: Settings for some weights; each comes from the first group that gives it.
    """

    type: Literal["sgd"]
    momentum: NotRequired[FloatParam | None]
    dampening: NotRequired[FloatParam | None]
    nesterov: NotRequired[BoolParam | None]
    weight_decay: NotRequired[FloatParam | None]
    groups: NotRequired[Sequence[TrainOptimizerSgdGroup] | None]


class TrainOptimizerPythonGroup(TypedDict):
    """match: A regular expression that is found in their names.
    learning_rate_factor: Their rate over the schedule's.
    weight_decay: In place of the optimiser's.
    frozen_until: They stay as they are for so many updates.
    frozen: They are never trained.
    """

    match: TextParam
    learning_rate_factor: NotRequired[FloatParam | None]
    weight_decay: NotRequired[FloatParam | None]
    frozen_until: NotRequired[IntParam | None]
    frozen: NotRequired[BoolParam | None]


class TrainOptimizerPython(TypedDict):
    """A torch.optim.Optimizer of your own, or any of PyTorch's.

    factory: FILE:CLASS or MODULE:CLASS, as in torch.optim:Adagrad.
    args: The function's keyword arguments; a value may be a list or a map.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    groups: Settings for some weights; each comes from the first group that gives it.
    """

    type: Literal["python"]
    factory: TextParam
    args: NotRequired[Mapping[str, Any] | None]
    folder: NotRequired[TextParam | None]
    groups: NotRequired[Sequence[TrainOptimizerPythonGroup] | None]


TrainOptimizer: TypeAlias = (
    TrainOptimizerAdam
    | TrainOptimizerAdamw
    | TrainOptimizerRadam
    | TrainOptimizerSgd
    | TrainOptimizerPython
)


class TrainScheduleConstant(TypedDict):
    """It stays at learning_rate."""

    type: Literal["constant"]


class TrainScheduleOneCycle(TypedDict):
    """It rises to learning_rate and falls again, linearly by step.

    epochs: The cycle's length; later epochs keep the final rate.
    peak_at: The share of the cycle that rises.
    initial_factor: The first rate over learning_rate.
    final_factor: The last rate over learning_rate.
    """

    type: Literal["one_cycle"]
    epochs: IntParam
    peak_at: NotRequired[FloatParam | None]
    initial_factor: NotRequired[FloatParam | None]
    final_factor: NotRequired[FloatParam | None]


class TrainSchedulePiecewisePoint(TypedDict):
    """epoch: Epochs done, from 0.
    factor: The rate there over learning_rate.
    """

    epoch: FloatParam
    factor: FloatParam


class TrainSchedulePiecewise(TypedDict):
    """Straight lines between points, by step; level before and after them.

    points: In the order of their epochs.
    """

    type: Literal["piecewise"]
    points: Sequence[TrainSchedulePiecewisePoint]


class TrainScheduleCosine(TypedDict):
    """It falls from learning_rate along half a cosine, by step.

    epochs: How long that takes; later epochs keep the final rate.
    final_factor: The last rate over learning_rate.
    """

    type: Literal["cosine"]
    epochs: IntParam
    final_factor: NotRequired[FloatParam | None]


class TrainScheduleNoam(TypedDict):
    """It rises linearly to learning_rate, then falls with the step's inverse square root.

    warmup_steps: The updates until its peak.
    model_size: With this, learning_rate is a factor on the Transformer paper's formula.
    """

    type: Literal["noam"]
    warmup_steps: NotRequired[IntParam | None]
    model_size: NotRequired[IntParam | None]


class TrainScheduleNewbob(TypedDict):
    """It decays when a score's relative change from the epoch before is too small.

    key: The score to watch; by default the dev loss, else the training loss.
    threshold: The rate decays if the change is above this.
    decay: Its factor then.
    growth: Its factor otherwise.
    min_learning_rate: Where decay ends.
    min_epochs_per_rate: A rate lasts at least so long.
    divide_by_old: The change is relative to the older score, not the newer.
    """

    type: Literal["newbob"]
    key: NotRequired[TextParam | None]
    threshold: NotRequired[FloatParam | None]
    decay: NotRequired[FloatParam | None]
    growth: NotRequired[FloatParam | None]
    min_learning_rate: NotRequired[FloatParam | None]
    min_epochs_per_rate: NotRequired[IntParam | None]
    divide_by_old: NotRequired[BoolParam | None]


class TrainScheduleNewbobAbs(TypedDict):
    """The same with the absolute change.

    key: The score to watch; by default the dev loss, else the training loss.
    threshold: The rate decays if the change is above this.
    decay: Its factor then.
    growth: Its factor otherwise.
    min_learning_rate: Where decay ends.
    min_epochs_per_rate: A rate lasts at least so long.
    """

    type: Literal["newbob_abs"]
    key: NotRequired[TextParam | None]
    threshold: NotRequired[FloatParam | None]
    decay: NotRequired[FloatParam | None]
    growth: NotRequired[FloatParam | None]
    min_learning_rate: NotRequired[FloatParam | None]
    min_epochs_per_rate: NotRequired[IntParam | None]


class TrainScheduleNewbobMultiEpoch(TypedDict):
    """The same with the mean relative change over several epochs.

    key: The score to watch; by default the dev loss, else the training loss.
    threshold: The rate decays if the change is above this.
    decay: Its factor then.
    growth: Its factor otherwise.
    min_learning_rate: Where decay ends.
    min_epochs_per_rate: A rate lasts at least so long.
    divide_by_old: The change is relative to the older score, not the newer.
    epochs: How many of the latest changes are averaged.
    update_interval: Epochs between decisions; by default `epochs`.
    growth_threshold: The rate grows only below this; by default `threshold`.
    """

    type: Literal["newbob_multi_epoch"]
    key: NotRequired[TextParam | None]
    threshold: NotRequired[FloatParam | None]
    decay: NotRequired[FloatParam | None]
    growth: NotRequired[FloatParam | None]
    min_learning_rate: NotRequired[FloatParam | None]
    min_epochs_per_rate: NotRequired[IntParam | None]
    divide_by_old: NotRequired[BoolParam | None]
    epochs: NotRequired[IntParam | None]
    update_interval: NotRequired[IntParam | None]
    growth_threshold: NotRequired[FloatParam | None]


TrainSchedule: TypeAlias = (
    TrainScheduleConstant
    | TrainScheduleOneCycle
    | TrainSchedulePiecewise
    | TrainScheduleCosine
    | TrainScheduleNoam
    | TrainScheduleNewbob
    | TrainScheduleNewbobAbs
    | TrainScheduleNewbobMultiEpoch
)


class TrainBatch(TypedDict):
    """How sequences are grouped.

    max_sequences: The most sequences in a batch, over all ranks.
    max_frames: The most frames in a batch, padding included; of a `waveform`, the most
        samples.
    sort_window: Shuffled sequences are sorted by length in runs of this many.
    """

    max_sequences: NotRequired[IntParam | None]
    max_frames: NotRequired[IntParam | None]
    sort_window: NotRequired[IntParam | None]


class TrainSpecAugment(TypedDict):
    """Mask parts of each training sequence; {} takes the defaults.

    time_masks: Masked spans of frames.
    max_time_width: The most frames in a span.
    max_time_fraction: A span's largest share of the sequence.
    feature_masks: Masked bands of features.
    max_feature_width: The most features in a band.
    """

    time_masks: NotRequired[IntParam | None]
    max_time_width: NotRequired[IntParam | None]
    max_time_fraction: NotRequired[FloatParam | None]
    feature_masks: NotRequired[IntParam | None]
    max_feature_width: NotRequired[IntParam | None]


class TrainMovingAverage(TypedDict):
    """Evaluate and save an exponential moving average of the weights; {} takes the default.

    decay: Its factor in each update.
    """

    decay: NotRequired[FloatParam | None]


class TrainEarlyStopping(TypedDict):
    """End before num_epochs once a score no longer falls.

    patience: After so many epochs without a new lowest.
    key: The score; by default the dev loss, else the training loss.
    min_change: A new lowest must be lower by more than this.
    """

    patience: IntParam
    key: NotRequired[TextParam | None]
    min_change: NotRequired[FloatParam | None]


class CaptureModel(TypedDict):
    """The module.

    python: FILE:FUNCTION, which returns a torch.nn.Module.
    args: The function's keyword arguments; a value may be a list or a map.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    """

    python: TextParam
    args: NotRequired[Mapping[str, Any] | None]
    folder: NotRequired[TextParam | None]


class CaptureTrainSet(TypedDict):
    """data: What `train` takes.
    weight: How often an epoch sees it; 0.5 is one half after the other.
    alignments: Its HDF file of classes, for labels of the type `alignments`.
    """

    data: PathParam
    weight: NotRequired[FloatParam | None]
    alignments: NotRequired[PathParam | None]


class CaptureDevSet(TypedDict):
    """name: With `clean`, its scores are dev_clean_loss_ctc and so on.
    data: What `dev` takes.
    alignments: Its HDF file of classes, for labels of the type `alignments`.
    """

    name: TextParam
    data: PathParam
    alignments: NotRequired[PathParam | None]


class CaptureFrontEndLogMel(TypedDict):
    """The frames that `features` computes.

    sample_rate: In Hz; audio at any other rate is converted.
    num_mels: The number of filters.
    window: A frame's length in seconds.
    hop: Seconds from one frame to the next.
    min_frequency: The lowest filter's lower edge in Hz.
    max_frequency: The highest filter's upper edge; by default half the rate.
    normalize: What to remove from each utterance, filter by filter.
    convention: How frames are cut and filtered; sherpa-onnx needs Kaldi's way.
    """

    type: Literal["log_mel"]
    sample_rate: NotRequired[IntParam | None]
    num_mels: NotRequired[IntParam | None]
    window: NotRequired[FloatParam | None]
    hop: NotRequired[FloatParam | None]
    min_frequency: NotRequired[FloatParam | None]
    max_frequency: NotRequired[FloatParam | None]
    normalize: NotRequired[Literal["none", "mean", "mean_variance"] | Value | None]
    convention: NotRequired[Literal["plain", "kaldi"] | Value | None]


class CaptureFrontEndWaveform(TypedDict):
    """The samples themselves.

    sample_rate: In Hz; audio at any other rate is converted.
    normalize: What to remove from each utterance.
    """

    type: Literal["waveform"]
    sample_rate: NotRequired[IntParam | None]
    normalize: NotRequired[Literal["none", "mean", "mean_variance"] | Value | None]


CaptureFrontEnd: TypeAlias = CaptureFrontEndLogMel | CaptureFrontEndWaveform


class CaptureLabelsCharacters(TypedDict):
    """The characters of the training transcripts."""

    type: Literal["characters"]


class CaptureLabelsWords(TypedDict):
    """The words of the training transcripts."""

    type: Literal["words"]


class CaptureLabelsSentencepiece(TypedDict):
    """The pieces of a SentencePiece model.

    model: Its .model file.
    """

    type: Literal["sentencepiece"]
    model: PathParam


class CaptureLabelsSubwordNmt(TypedDict):
    """The pieces of subword-nmt's byte pair encoding.

    codes: Its merges, such as bpe.codes.
    vocab: RETURNN's dict of pieces and indices, such as bpe.vocab, or subword-nmt's list.
    """

    type: Literal["subword_nmt"]
    codes: PathParam
    vocab: PathParam


class CaptureLabelsPhonemes(TypedDict):
    """The phonemes of a lexicon.

    lexicon: In Bliss's, Kaldi's or Sphinx's format.
    word_ends: Whether a word's last phoneme is a label of its own, such as AH#.
    """

    type: Literal["phonemes"]
    lexicon: PathParam
    word_ends: NotRequired[BoolParam | None]


class CaptureLabelsList(TypedDict):
    """Given ones, in the order of the outputs.

    labels: The labels.
    file: Or a file of them: one on each line, with or without its number, or JSON.
    blank: By default <blank>, <blk>, <pad> or [PAD]; without any, one is added.
    unit: Whether labels are characters or pieces, of which the longest that fits is taken, or
        whole words.
    word_boundary: The label between words; by default ▁, the space, <space> or |.
    """

    type: Literal["list"]
    labels: NotRequired[Sequence[TextParam] | None]
    file: NotRequired[PathParam | None]
    blank: NotRequired[TextParam | None]
    unit: NotRequired[Literal["characters", "words"] | Value | None]
    word_boundary: NotRequired[TextParam | None]


class CaptureLabelsClasses(TypedDict):
    """The class indices in HDF data.

    stream: The stream that holds them.
    """

    type: Literal["classes"]
    stream: NotRequired[TextParam | None]


class CaptureLabelsAlignments(TypedDict):
    """The class indices in other HDF files, such as `align` writes.

    train: For the training data.
    dev: For the dev data.
    """

    type: Literal["alignments"]
    train: NotRequired[PathParam | None]
    dev: NotRequired[PathParam | None]


CaptureLabels: TypeAlias = (
    CaptureLabelsCharacters
    | CaptureLabelsWords
    | CaptureLabelsSentencepiece
    | CaptureLabelsSubwordNmt
    | CaptureLabelsPhonemes
    | CaptureLabelsList
    | CaptureLabelsClasses
    | CaptureLabelsAlignments
)


class CaptureLossCtcIntermediateCtc(TypedDict):
    """layer: It follows this one of model.layers, counted from 0.
    block: Or this block of that conformer or transformer, counted from 0.
    scale: It is added with this factor.
    """

    layer: IntParam
    block: NotRequired[IntParam | None]
    scale: NotRequired[FloatParam | None]


class CaptureLossCtc(TypedDict):
    """Connectionist temporal classification; the blank is the last output, unless a list of
        labels has one.

    intermediate_ctc: Further CTC losses within the layers, each with an output layer of its
        own.
    """

    type: Literal["ctc"]
    intermediate_ctc: NotRequired[Sequence[CaptureLossCtcIntermediateCtc] | None]


class CaptureLossFullSum(TypedDict):
    """The sum over all paths through a left-to-right HMM of the labels.

    states_per_label: Each is an output of the model.
    loop_probability: Of staying in a state.
    silence: Where a path may be silent: nowhere, at its ends, or between labels too.
    """

    type: Literal["full_sum"]
    states_per_label: NotRequired[IntParam | None]
    loop_probability: NotRequired[FloatParam | None]
    silence: NotRequired[Literal["none", "edges", "between"] | Value | None]


class CaptureLossCrossEntropy(TypedDict):
    """Against one class for each frame.

    chunk_size: Train on chunks of this many input frames.
    chunk_step: Frames from one chunk's start to the next; by default chunk_size.
    """

    type: Literal["cross_entropy"]
    chunk_size: NotRequired[IntParam | None]
    chunk_step: NotRequired[IntParam | None]


class CaptureLossTransducerPredictor(TypedDict):
    """It has no state, and sees only the last labels.

    context: How many of them.
    units: The size of their embeddings, and of its layer.
    dropout: After that layer.
    """

    context: NotRequired[IntParam | None]
    units: NotRequired[IntParam | None]
    dropout: NotRequired[FloatParam | None]


class CaptureLossTransducerJoiner(TypedDict):
    """It adds the predictor's output to the encoder's, and scores the outputs.

    units: The size of that sum.
    """

    units: NotRequired[IntParam | None]


class CaptureLossTransducerPruning(TypedDict):
    """Run the joiner only where a simple one finds paths; {} takes the defaults.

    band: The prefixes kept for each frame, which then holds one label fewer.
    simple_scale: The simple joiner's loss is added with this factor.
    warmup_steps: Over so many updates that factor comes from 1, and the pruned loss's rises
        from 0.1 to 1.
    predictor_only_scale: The share of the simple joiner's scores that comes from the
        predictor alone.
    """

    band: NotRequired[IntParam | None]
    simple_scale: NotRequired[FloatParam | None]
    warmup_steps: NotRequired[IntParam | None]
    predictor_only_scale: NotRequired[FloatParam | None]


class CaptureLossTransducer(TypedDict):
    """Of a predictor and a joiner on the model's output, which is then the encoder's.

    predictor: It has no state, and sees only the last labels.
    joiner: It adds the predictor's output to the encoder's, and scores the outputs.
    pruning: Run the joiner only where a simple one finds paths; {} takes the defaults.
    ctc_scale: A CTC loss on the encoder is added with this factor.
    """

    type: Literal["transducer"]
    predictor: NotRequired[CaptureLossTransducerPredictor | None]
    joiner: NotRequired[CaptureLossTransducerJoiner | None]
    pruning: NotRequired[CaptureLossTransducerPruning | None]
    ctc_scale: NotRequired[FloatParam | None]


class CaptureLossAttentionDecoder(TypedDict):
    """Its blocks.

    blocks: How many.
    heads: Of the attention.
    expansion: How much wider the feed-forward layers are.
    dropout: After each part.
    attention_dropout: On the attention weights.
    positions: Rotary ones, or sinusoids that are added to the input.
    units: Its width; by default the encoder's.
    """

    blocks: NotRequired[IntParam | None]
    heads: NotRequired[IntParam | None]
    expansion: NotRequired[IntParam | None]
    dropout: NotRequired[FloatParam | None]
    attention_dropout: NotRequired[FloatParam | None]
    positions: NotRequired[Literal["rotary", "sinusoidal"] | Value | None]
    units: NotRequired[IntParam | None]


class CaptureLossAttentionIntermediateCtc(TypedDict):
    """layer: It follows this one of model.layers, counted from 0.
    block: Or this block of that conformer or transformer, counted from 0.
    scale: It is added with this factor.
    """

    layer: IntParam
    block: NotRequired[IntParam | None]
    scale: NotRequired[FloatParam | None]


class CaptureLossAttention(TypedDict):
    """Of a Transformer decoder on the model's output, jointly with CTC.

    decoder: Its blocks.
    ctc_weight: CTC's share of the loss; with 0 the model has no output layer for it.
    label_smoothing: The share of each target that is spread over all outputs.
    intermediate_ctc: Further CTC losses within the layers, each with an output layer of its
        own.
    """

    type: Literal["attention"]
    decoder: NotRequired[CaptureLossAttentionDecoder | None]
    ctc_weight: NotRequired[FloatParam | None]
    label_smoothing: NotRequired[FloatParam | None]
    intermediate_ctc: NotRequired[Sequence[CaptureLossAttentionIntermediateCtc] | None]


class CaptureLossLanguageModel(TypedDict):
    """Of each next label of a text, which `train` and `dev` then are."""

    type: Literal["language_model"]


class CaptureLossPython(TypedDict):
    """Any losses, from a function of your own.

    step: FILE:FUNCTION, which maps the model and a cairn.Batch to a dict of cairn.Loss.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    """

    type: Literal["python"]
    step: TextParam
    folder: NotRequired[TextParam | None]


CaptureLoss: TypeAlias = (
    CaptureLossCtc
    | CaptureLossFullSum
    | CaptureLossCrossEntropy
    | CaptureLossTransducer
    | CaptureLossAttention
    | CaptureLossLanguageModel
    | CaptureLossPython
)


class OnnxExportModel(TypedDict):
    """The PyTorch module that the checkpoint is for.

    python: FILE:FUNCTION, which returns a torch.nn.Module.
    args: The function's keyword arguments; a value may be a list or a map.
    folder: Where else to look for what FILE imports; by default beside it (not in the id).
    """

    python: TextParam
    args: NotRequired[Mapping[str, Any] | None]
    folder: NotRequired[TextParam | None]


class OnnxExportInput(TypedDict):
    """name: Its name in the ONNX model.
    shape: A number for each fixed axis, and a name for each other.
    dtype: By default float32, or int64 with lengths_of or classes.
    lengths_of: It holds the lengths along this axis.
    classes: It holds indices below this.
    """

    name: TextParam
    shape: Sequence[TextParam]
    dtype: NotRequired[
        Literal["float32", "float64", "float16", "int64", "int32", "bool"] | Value | None
    ]
    lengths_of: NotRequired[TextParam | None]
    classes: NotRequired[IntParam | None]


class OnnxExportSherpaOnnx(TypedDict):
    """Fail unless sherpa-onnx can run this model, and add the outputs encoder and tokens; with
        `streaming`, also streaming_encoder.

    type: The kind of model; a transducer adds the outputs predictor and joiner.
    max_labels_per_frame: The most that a transducer finds on one frame; by default as in
        `recognize`.
    chunk_frames: The frames of 10 ms that it streams at a time; by default the fewest from 16
        on that the layers allow.
    """

    type: NotRequired[Literal["transducer", "ctc"] | Value | None]
    max_labels_per_frame: NotRequired[IntParam | None]
    chunk_frames: NotRequired[IntParam | None]
