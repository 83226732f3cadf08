"""A method and a class for each kind.

Written by `./dev generate` from the declarations in proto/spec.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._graph import (
    BoolParam,
    DeclaringJob,
    File,
    FloatParam,
    IntParam,
    Job,
    Options,
    Parts,
    PathParam,
    TextParam,
    Value,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import params


class CommandJob(DeclaringJob):
    kind = "command"
    _forms = MappingProxyType({})


class FunctionJob(DeclaringJob):
    kind = "function"
    _forms = MappingProxyType({})


class SelectJob(Job):
    kind = "select"
    _forms = MappingProxyType({"label": Value, "value": Value, "index": Value})
    label: Value
    """The winner's labels; refer to one as $JOB.label.AXIS."""
    value: Value
    """The winner's metric."""
    index: Value
    """The winner's place among the candidates, from 0."""


class CorpusJob(Job):
    kind = "corpus"
    _forms = MappingProxyType(
        {
            "corpus": File,
            "utterances": Value,
            "seconds": Value,
            "hours": Value,
            "speakers": Value,
            "lengths": Value,
        }
    )
    corpus: File
    """A folder with manifest.jsonl and the audio."""
    utterances: Value
    """How many utterances it has."""
    seconds: Value
    """Their duration in all."""
    hours: Value
    """The same in hours."""
    speakers: Value
    """How many speakers they have."""
    lengths: Value
    """A histogram of their durations."""


class ExportCorpusJob(Job):
    kind = "export_corpus"
    _forms = MappingProxyType({"folder": File})
    folder: File
    """The lists and the audio."""


class FeaturesJob(Job):
    kind = "features"
    _forms = MappingProxyType({"features": File})
    features: File
    """A folder with the frames and transcripts."""


class SubwordsJob(Job):
    kind = "subwords"
    _forms = MappingProxyType({"model": File})
    model: File
    """For `labels: {type: sentencepiece}`."""


class NgramJob(Job):
    kind = "ngram"
    _forms = MappingProxyType({"arpa": File})
    arpa: File
    """The model as an ARPA file."""


class PerplexityJob(Job):
    kind = "perplexity"
    _forms = MappingProxyType(
        {
            "perplexity": Value,
            "log10_probability": Value,
            "unknown_words": Value,
            "known_perplexity": Value,
            "word_perplexity": Value,
            "words": Value,
        }
    )
    perplexity: Value
    """For each of the model's tokens and each sentence's end."""
    log10_probability: Value
    """Of the whole text, with the sentences' ends."""
    unknown_words: Value
    """How many of the text's tokens the model lacks."""
    known_perplexity: Value
    """The perplexity without those tokens."""
    word_perplexity: Value
    """For each word and each sentence's end, whatever the tokens are."""
    words: Value
    """How many words the text has."""


class RecognizeJob(Job):
    kind = "recognize"
    _forms = MappingProxyType({"hypotheses": File, "ctm": File, "nbest": File})
    hypotheses: File
    """Each utterance's id and text."""
    ctm: File
    """Each word's time and confidence."""
    nbest: File
    """Each utterance's best texts, with their scores."""


class MergeShardsJob(Job):
    kind = "merge_shards"
    _forms = MappingProxyType({"hypotheses": File, "ctm": File, "nbest": File})
    hypotheses: File
    """Each utterance's id and text."""
    ctm: File
    """Each word's time and confidence."""
    nbest: File
    """Each utterance's best texts, with their scores."""


class AlignJob(Job):
    kind = "align"
    _forms = MappingProxyType({"alignments": File, "ctm": File, "left_out": Value})
    alignments: File
    """A RETURNN HDF file of class indices."""
    ctm: File
    """The words with their times, as NIST has them."""
    left_out: Value
    """How many utterances are too short for their labels."""


class ForwardJob(Job):
    kind = "forward"
    _forms = MappingProxyType({"scores": File})
    scores: File
    """A RETURNN HDF file of log probabilities."""


class ScoreJob(Job):
    kind = "score"
    _forms = MappingProxyType(
        {
            "wer": Value,
            "cer": Value,
            "word_errors": Value,
            "character_errors": Value,
            "wer_interval": Value,
            "sentence_errors": Value,
            "speakers": Value,
            "report": File,
            "word_alignments": File,
        }
    )
    wer: Value
    """The word error rate in percent."""
    cer: Value
    """The character error rate in percent, spaces included."""
    word_errors: Value
    """substitutions, insertions, deletions and length."""
    character_errors: Value
    """The same for characters."""
    wer_interval: Value
    """The two ends of the rate's 95% interval, by bootstrap."""
    sentence_errors: Value
    """Their rate in percent, errors and length."""
    speakers: Value
    """Each speaker's `wer` and counts."""
    report: File
    """The totals, speakers, commonest errors and each utterance with an error."""
    word_alignments: File
    """The report as JSON Lines, with every utterance."""


class CompareJob(Job):
    kind = "compare"
    _forms = MappingProxyType(
        {
            "difference": Value,
            "p_value": Value,
            "difference_interval": Value,
            "first_wer": Value,
            "second_wer": Value,
            "report": File,
        }
    )
    difference: Value
    """The first's word error rate less the second's, in points; above 0 if the second is better."""
    p_value: Value
    """Of a two-sided, paired permutation test."""
    difference_interval: Value
    """The two ends of its 95% interval, by bootstrap."""
    first_wer: Value
    """In percent."""
    second_wer: Value
    """In percent."""
    report: File
    """These, and the utterances that differ most."""


class TrainJob(Job):
    kind = "train"
    _forms = MappingProxyType(
        {"model_dir": File, "learning_rates": File, "checkpoint": File, "checkpoints": Parts}
    )
    model_dir: File
    """The folder of epoch.NNN.pt files."""
    learning_rates: File
    """Each epoch's rate and scores."""
    checkpoint: File
    """The last epoch's checkpoint."""
    checkpoints: Parts
    """Each epoch's checkpoint, usable as soon as it exists."""


class CaptureJob(Job):
    kind = "capture"
    _forms = MappingProxyType({"model": File})
    model: File
    """For `train`, as model.captured."""


class BestEpochJob(Job):
    kind = "best_epoch"
    _forms = MappingProxyType({"epoch": Value})
    epoch: Value
    """The chosen epoch."""


class BestCheckpointJob(Job):
    kind = "best_checkpoint"
    _forms = MappingProxyType({"checkpoint": File, "model_dir": File, "epoch": Value})
    checkpoint: File
    """A file in the format of that epoch's, or a TensorFlow prefix."""
    model_dir: File
    """The folder with all of its files."""
    epoch: Value
    """The chosen epoch."""


class AverageCheckpointsJob(Job):
    kind = "average_checkpoints"
    _forms = MappingProxyType({"checkpoint": File, "model_dir": File})
    checkpoint: File
    """A file for torch.load, or a TensorFlow prefix."""
    model_dir: File
    """The folder with all of its files."""


class OnnxExportJob(Job):
    kind = "onnx_export"
    _forms = MappingProxyType({"model": File, "report": Value})
    model: File
    """Beside it lie its weights beyond 2 GB, and a decoder's files."""
    report: Value
    """largest_difference, the sizes checked, inputs and outputs."""


class ReturnnTrainingJob(Job):
    kind = "returnn_training"
    _forms = MappingProxyType(
        {
            "returnn_config_file": File,
            "model_dir": File,
            "learning_rates": File,
            "checkpoints": Parts,
        }
    )
    returnn_config_file: File
    """The config that RETURNN ran."""
    model_dir: File
    """The folder of checkpoints."""
    learning_rates: File
    """Each epoch's rate and scores."""
    checkpoints: Parts
    """By epoch, as soon as each exists: a .pt file, or a folder with TensorFlow's files."""


class ReturnnTrainingFromFileJob(Job):
    kind = "returnn_training_from_file"
    _forms = MappingProxyType(
        {
            "returnn_config_file": File,
            "model_dir": File,
            "learning_rates": File,
            "checkpoints": Parts,
        }
    )
    returnn_config_file: File
    """The config that RETURNN ran."""
    model_dir: File
    """The folder of checkpoints."""
    learning_rates: File
    """Each epoch's rate and scores."""
    checkpoints: Parts
    """By epoch, as soon as each exists: a .pt file, or a folder with TensorFlow's files."""


class ReturnnForwardJob(DeclaringJob):
    kind = "returnn_forward"
    _forms = MappingProxyType({"returnn_config_file": File})
    returnn_config_file: File
    """The config that RETURNN ran."""


class CompileTfGraphJob(Job):
    kind = "compile_tf_graph"
    _forms = MappingProxyType({"returnn_config": File, "model_params": Value, "state_vars": Value})
    returnn_config: File
    """The config that was compiled."""
    model_params: Value
    """The names of the weights."""
    state_vars: Value
    """The names of the state variables."""


class CompileNativeOpJob(Job):
    kind = "compile_native_op"
    _forms = MappingProxyType({"op": File, "grad_op": File})
    op: File
    """The forward op."""
    grad_op: File
    """Its gradient; if it has none, a library that says so when run."""


J = TypeVar("J", bound=Job)


class Kinds:
    """The methods of `Experiment` that add a job of each kind."""

    def _add(self, job_type: type[J], name: str, params: Mapping[str, Any], options: Options) -> J:
        raise NotImplementedError

    def command(
        self,
        name: str = "command",
        *,
        run: TextParam | Sequence[TextParam],
        env: Mapping[str, TextParam | Sequence[TextParam]] | None = None,
        outputs: Mapping[str, TextParam] | None = None,
        values: Sequence[TextParam] | None = None,
        parts: Sequence[TextParam] | None = None,
        **options: Unpack[Options],
    ) -> CommandJob:
        """Run any program.

        run: A string is a shell script, each step of which must succeed; a list is an argv.
        env: Environment variables; a list arrives with one item on each line.
        outputs: The files and folders it makes, by output name.
        values: Names of the outputs it reports with `value` events.
        parts: Names of the outputs it publishes piece by piece, as NAME.KEY.
        """
        return self._add(
            CommandJob,
            name,
            {"run": run, "env": env, "outputs": outputs, "values": values, "parts": parts},
            options,
        )

    def function(
        self,
        name: str = "function",
        *,
        function: TextParam,
        arguments: Mapping[str, TextParam] | None = None,
        files: Mapping[str, PathParam] | None = None,
        results: Mapping[str, TextParam] | None = None,
        source: Sequence[TextParam] | None = None,
        versioned_source: Sequence[TextParam] | None = None,
        origins: Sequence[TextParam] | None = None,
        outputs: Mapping[str, TextParam] | None = None,
        values: Sequence[TextParam] | None = None,
        parts: Sequence[TextParam] | None = None,
        **options: Unpack[Options],
    ) -> FunctionJob:
        """Call a Python function.

        function: MODULE.NAME, with the module in `code`; or its name in `source`.
        arguments: By name: a Python literal, or else a string; a quoted number in YAML is
            text.
        files: The arguments that are files or folders, which arrive as pathlib.Path.
        results: The arguments that are other jobs' values: JSON, or else a string.
        source: The statements that define it, as `@cairn.function` collects them.
        versioned_source: The same, for a job whose `version` counts in its place (not in the
            id).
        origins: Where each statement was written, as FILE:LINE (not in the id).
        outputs: The files and folders it makes, by output name.
        values: Names of the outputs it reports with `value` events.
        parts: Names of the outputs it publishes piece by piece, as NAME.KEY.
        """
        return self._add(
            FunctionJob,
            name,
            {
                "function": function,
                "arguments": arguments,
                "files": files,
                "results": results,
                "source": source,
                "versioned_source": versioned_source,
                "origins": origins,
                "outputs": outputs,
                "values": values,
                "parts": parts,
            },
            options,
        )

    def select(
        self,
        name: str = "select",
        *,
        metric: Sequence[TextParam],
        mode: Literal["min", "max"] | Value = "min",
        labels: Sequence[Mapping[str, TextParam]] | None = None,
        files: Sequence[PathParam] | None = None,
        **options: Unpack[Options],
    ) -> SelectJob:
        """Choose the candidate with the lowest or highest metric.

        metric: Each candidate's number, or a file that holds it.
        mode: Which end wins; the first of equals does.
        labels: Each candidate's labels; `over` fills this in.
        files: A file or folder for each candidate; the winner's is output `file`.
        """
        return self._add(
            SelectJob,
            name,
            {"metric": metric, "mode": mode, "labels": labels, "files": files},
            options,
        )

    def corpus(
        self,
        name: str = "corpus",
        *,
        manifest: PathParam | None = None,
        folder: PathParam | None = None,
        transcripts: PathParam | None = None,
        join: Sequence[PathParam] | None = None,
        prefixes: Sequence[TextParam] | None = None,
        include: TextParam | None = None,
        exclude: TextParam | None = None,
        min_duration: FloatParam | None = None,
        max_duration: FloatParam | None = None,
        text_from_id: TextParam | None = None,
        speaker_from_id: TextParam | None = None,
        speaker_from_path: TextParam | None = None,
        normalize: params.CorpusNormalize | None = None,
        replace_words: Mapping[str, TextParam] | None = None,
        hold_out: params.CorpusHoldOut | None = None,
        **options: Unpack[Options],
    ) -> CorpusJob:
        """Check recordings and their transcripts, and store them as one corpus.

        manifest: A list of the utterances, such as Bliss XML, or another corpus.
        folder: A folder of audio files, also in LibriSpeech's layout.
        transcripts: The utterances of `folder`: Kaldi's text, trn, stm or a list whose audio
            has moved.
        join: Several manifests or corpora, one after the other.
        prefixes: What to put before the ids of each of those.
        include: Keep only utterances in whose id, or path in `folder`, this regular
            expression is found.
        exclude: Drop utterances in which this one is found.
        min_duration: Drop utterances of fewer seconds.
        max_duration: Drop utterances of more seconds.
        text_from_id: A regular expression whose first group finds the transcript in the id.
        speaker_from_id: The same for the speaker.
        speaker_from_path: The same for the speaker, in the path in `folder`.
        normalize: What to do to the transcripts, apart from marks such as [noise] and <unk>.
        replace_words: What to put for whole words in the transcripts.
        hold_out: Store a part of the utterances as the output `held_out` instead.
        """
        return self._add(
            CorpusJob,
            name,
            {
                "manifest": manifest,
                "folder": folder,
                "transcripts": transcripts,
                "join": join,
                "prefixes": prefixes,
                "include": include,
                "exclude": exclude,
                "min_duration": min_duration,
                "max_duration": max_duration,
                "text_from_id": text_from_id,
                "speaker_from_id": speaker_from_id,
                "speaker_from_path": speaker_from_path,
                "normalize": normalize,
                "replace_words": replace_words,
                "hold_out": hold_out,
            },
            options,
        )

    def export_corpus(
        self,
        name: str = "export_corpus",
        *,
        corpus: PathParam,
        format: Literal["bliss", "lhotse", "stm"] | Value,
        corpus_name: TextParam | None = None,
        path_prefix: TextParam = "",
        **options: Unpack[Options],
    ) -> ExportCorpusJob:
        """Write a corpus for other tools; the output `file` is its list of utterances.

        corpus: A corpus, or a manifest to read in place.
        format: Bliss XML or Lhotse's manifests, with the audio, or NIST's stm.
        corpus_name: Of a Bliss corpus; by default its own, or `corpus`.
        path_prefix: Where the folder will lie; without it, audio paths are relative.
        """
        return self._add(
            ExportCorpusJob,
            name,
            {
                "corpus": corpus,
                "format": format,
                "corpus_name": corpus_name,
                "path_prefix": path_prefix,
            },
            options,
        )

    def features(
        self,
        name: str = "features",
        *,
        corpus: PathParam,
        sample_rate: IntParam = 16000,
        num_mels: IntParam = 80,
        window: FloatParam = 0.025,
        hop: FloatParam = 0.01,
        min_frequency: FloatParam = 0.0,
        max_frequency: FloatParam | None = None,
        normalize: Literal["none", "mean", "mean_variance"] | Value = "none",
        convention: Literal["plain", "kaldi"] | Value = "plain",
        **options: Unpack[Options],
    ) -> FeaturesJob:
        """Compute log-mel features.

        corpus: A corpus, or a manifest to read in place.
        sample_rate: In Hz; audio at any other rate is converted.
        num_mels: The number of filters.
        window: A frame's length in seconds.
        hop: Seconds from one frame to the next.
        min_frequency: The lowest filter's lower edge in Hz.
        max_frequency: The highest filter's upper edge; by default half the rate.
        normalize: What to remove from each utterance, filter by filter.
        convention: How frames are cut and filtered; sherpa-onnx needs Kaldi's way.
        """
        return self._add(
            FeaturesJob,
            name,
            {
                "corpus": corpus,
                "sample_rate": sample_rate,
                "num_mels": num_mels,
                "window": window,
                "hop": hop,
                "min_frequency": min_frequency,
                "max_frequency": max_frequency,
                "normalize": normalize,
                "convention": convention,
            },
            options,
        )

    def subwords(
        self,
        name: str = "subwords",
        *,
        text: PathParam,
        size: IntParam,
        type: Literal["unigram", "bpe"] | Value = "unigram",
        **options: Unpack[Options],
    ) -> SubwordsJob:
        """Learn pieces of words with SentencePiece.

        text: A corpus, or a file with one sentence on each line.
        size: The number of pieces, including <unk>, <s> and </s>.
        type: How the pieces are chosen.
        """
        return self._add(SubwordsJob, name, {"text": text, "size": size, "type": type}, options)

    def ngram(
        self,
        name: str = "ngram",
        *,
        text: PathParam,
        more_texts: Sequence[PathParam] | None = None,
        order: IntParam = 3,
        prune: Sequence[IntParam] | None = None,
        labels: params.NgramLabels | None = None,
        vocabulary: PathParam | None = None,
        add_words: PathParam | None = None,
        max_words: IntParam | None = None,
        sort_memory: TextParam = "256M",
        **options: Unpack[Options],
    ) -> NgramJob:
        """Estimate an n-gram language model with modified Kneser-Ney smoothing.

        text: A corpus, or a file with one sentence on each line.
        more_texts: Further ones, which count as if they followed it.
        order: The most tokens in an n-gram.
        prune: By order, n-grams that occur at most so often are left out; the last count also
            holds for higher orders.
        labels: What an n-gram model's tokens are.
        vocabulary: A lexicon or a list of words; the model has exactly these.
        add_words: The same, for words that it has besides the text's.
        max_words: Only so many of the text's words are kept, the commonest.
        sort_memory: More n-grams than fit in this are sorted on disk (not in the id).
        """
        return self._add(
            NgramJob,
            name,
            {
                "text": text,
                "more_texts": more_texts,
                "order": order,
                "prune": prune,
                "labels": labels,
                "vocabulary": vocabulary,
                "add_words": add_words,
                "max_words": max_words,
                "sort_memory": sort_memory,
            },
            options,
        )

    def perplexity(
        self,
        name: str = "perplexity",
        *,
        lm: PathParam,
        text: PathParam,
        labels: params.PerplexityLabels | None = None,
        trust_code: BoolParam = False,
        **options: Unpack[Options],
    ) -> PerplexityJob:
        """Measure how well a language model predicts a text.

        lm: An ARPA file, or the checkpoint of a neural language model.
        text: A corpus, or a file with one sentence on each line.
        labels: What an n-gram model's tokens are.
        trust_code: Run the checkpoint's Python code, though no training of yours has (not in
            the id).
        """
        return self._add(
            PerplexityJob,
            name,
            {"lm": lm, "text": text, "labels": labels, "trust_code": trust_code},
            options,
        )

    def recognize(
        self,
        name: str = "recognize",
        *,
        checkpoint: PathParam | None = None,
        model: PathParam | None = None,
        features: PathParam | None = None,
        corpus: PathParam | None = None,
        trust_code: BoolParam = False,
        prior_scale: FloatParam = 0.0,
        prior_features: PathParam | None = None,
        prior_corpus: PathParam | None = None,
        scores: PathParam | None = None,
        prior_scores: PathParam | None = None,
        search: params.RecognizeSearch | None = None,
        frame_seconds: FloatParam | None = None,
        shards: IntParam = 1,
        shard: params.RecognizeShard | None = None,
        **options: Unpack[Options],
    ) -> RecognizeJob:
        """Transcribe speech with a CTC, full-sum, transducer or attention model.

        checkpoint: From a `train` job, also by way of picking or averaging.
        model: Instead, what onnx_export made of such a checkpoint.
        features: Computed with the settings that the model was trained on.
        corpus: Instead, a corpus, or a manifest to read in place.
        trust_code: Run the checkpoint's Python code, though no training of yours has (not in
            the id).
        prior_scale: The scores are divided by the outputs' prior to this power.
        prior_features: The prior is the model's mean output on these.
        prior_corpus: Or on this.
        scores: A `forward` job's, in place of the model and its data.
        prior_scores: The prior is their mean; they too are a `forward` job's.
        search: How the labels are found.
        frame_seconds: For word times, if an HDF file does not say: from one of its frames to
            the next.
        shards: Spread the data over so many jobs, which gives the same outputs.
        shard: Search only a part of the data; `shards` adds such jobs.
        """
        return self._add(
            RecognizeJob,
            name,
            {
                "checkpoint": checkpoint,
                "model": model,
                "features": features,
                "corpus": corpus,
                "trust_code": trust_code,
                "prior_scale": prior_scale,
                "prior_features": prior_features,
                "prior_corpus": prior_corpus,
                "scores": scores,
                "prior_scores": prior_scores,
                "search": search,
                "frame_seconds": frame_seconds,
                "shards": shards,
                "shard": shard,
            },
            options,
        )

    def merge_shards(
        self, name: str = "merge_shards", *, found: Sequence[PathParam], **options: Unpack[Options]
    ) -> MergeShardsJob:
        """Put together what the shards of a `recognize` job found; `shards` adds this job.

        found: That output of every shard.
        """
        return self._add(MergeShardsJob, name, {"found": found}, options)

    def align(
        self,
        name: str = "align",
        *,
        checkpoint: PathParam | None = None,
        model: PathParam | None = None,
        features: PathParam | None = None,
        corpus: PathParam | None = None,
        trust_code: BoolParam = False,
        prior_scale: FloatParam = 0.0,
        prior_features: PathParam | None = None,
        prior_corpus: PathParam | None = None,
        stream: TextParam = "classes",
        exact: BoolParam = False,
        **options: Unpack[Options],
    ) -> AlignJob:
        """Find each frame's output on the best path that spells the transcript.

        checkpoint: From a `train` job, also by way of picking or averaging.
        model: Instead, what onnx_export made of such a checkpoint.
        features: Computed with the settings that the model was trained on.
        corpus: Instead, a corpus, or a manifest to read in place.
        trust_code: Run the checkpoint's Python code, though no training of yours has (not in
            the id).
        prior_scale: The scores are divided by the outputs' prior to this power.
        prior_features: The prior is the model's mean output on these.
        prior_corpus: Or on this.
        stream: For a model whose labels are `classes`, their stream in the HDF file.
        exact: Try every path even for hours of speech, which takes quadratic time.
        """
        return self._add(
            AlignJob,
            name,
            {
                "checkpoint": checkpoint,
                "model": model,
                "features": features,
                "corpus": corpus,
                "trust_code": trust_code,
                "prior_scale": prior_scale,
                "prior_features": prior_features,
                "prior_corpus": prior_corpus,
                "stream": stream,
                "exact": exact,
            },
            options,
        )

    def forward(
        self,
        name: str = "forward",
        *,
        checkpoint: PathParam | None = None,
        model: PathParam | None = None,
        features: PathParam | None = None,
        corpus: PathParam | None = None,
        trust_code: BoolParam = False,
        transform: params.ForwardTransform | None = None,
        **options: Unpack[Options],
    ) -> ForwardJob:
        """Store a model's outputs, or what a Python function makes of them.

        checkpoint: From a `train` job, also by way of picking or averaging.
        model: Instead, what onnx_export made of such a checkpoint.
        features: Computed with the settings that the model was trained on.
        corpus: Instead, a corpus, or a manifest to read in place.
        trust_code: Run the checkpoint's Python code, though no training of yours has (not in
            the id).
        transform: A function of each sequence's outputs [frames, outputs], whose result is
            stored.
        """
        return self._add(
            ForwardJob,
            name,
            {
                "checkpoint": checkpoint,
                "model": model,
                "features": features,
                "corpus": corpus,
                "trust_code": trust_code,
                "transform": transform,
            },
            options,
        )

    def score(
        self,
        name: str = "score",
        *,
        reference: PathParam,
        hypotheses: PathParam,
        rules: Literal["auto", "sclite", "plain"] | Value = "auto",
        case_sensitive: BoolParam | None = None,
        optional_words: BoolParam = False,
        fragments: BoolParam = False,
        glm: PathParam | None = None,
        split_hyphens: BoolParam | None = None,
        missing: Literal["fail", "empty", "skip"] | Value | None = None,
        speaker_from_id: TextParam | None = None,
        resample: Literal["utterances", "speakers"] | Value = "utterances",
        **options: Unpack[Options],
    ) -> ScoreJob:
        """Count word and character errors.

        reference: The right transcripts: a corpus, features, a manifest, or a trn or stm
            file.
        hypotheses: From `recognize`, a manifest or trn file with the same ids, or a ctm file.
        rules: `plain` finds the fewest errors among the words as written; `auto` is `sclite`
            if a file is trn, stm or ctm, or if a parameter needs it.
        case_sensitive: Whether case matters; by default the `rules` decide.
        optional_words: A word in parentheses may be missing, as with sclite's -D.
        fragments: `fi-` and `-ish` match `fish`, as with sclite's -F.
        glm: NIST's rules that rewrite both sides first.
        split_hyphens: A hyphen within a word separates two; by default so with a `glm`.
        missing: What to do about an utterance without a hypothesis; by default `fail`, and
            `empty` for a ctm file.
        speaker_from_id: A regular expression whose group finds the speaker in an id.
        resample: What the statistics take to be independent.
        """
        return self._add(
            ScoreJob,
            name,
            {
                "reference": reference,
                "hypotheses": hypotheses,
                "rules": rules,
                "case_sensitive": case_sensitive,
                "optional_words": optional_words,
                "fragments": fragments,
                "glm": glm,
                "split_hyphens": split_hyphens,
                "missing": missing,
                "speaker_from_id": speaker_from_id,
                "resample": resample,
            },
            options,
        )

    def compare(
        self,
        name: str = "compare",
        *,
        reference: PathParam,
        first: PathParam,
        second: PathParam,
        rules: Literal["auto", "sclite", "plain"] | Value = "auto",
        case_sensitive: BoolParam | None = None,
        optional_words: BoolParam = False,
        fragments: BoolParam = False,
        glm: PathParam | None = None,
        split_hyphens: BoolParam | None = None,
        missing: Literal["fail", "empty", "skip"] | Value | None = None,
        speaker_from_id: TextParam | None = None,
        resample: Literal["utterances", "speakers"] | Value = "utterances",
        **options: Unpack[Options],
    ) -> CompareJob:
        """Test whether two systems' word error rates differ by more than chance.

        reference: The right transcripts: a corpus, features, a manifest, or a trn or stm
            file.
        first: One system's hypotheses, as `score` takes them.
        second: The other's.
        rules: `plain` finds the fewest errors among the words as written; `auto` is `sclite`
            if a file is trn, stm or ctm, or if a parameter needs it.
        case_sensitive: Whether case matters; by default the `rules` decide.
        optional_words: A word in parentheses may be missing, as with sclite's -D.
        fragments: `fi-` and `-ish` match `fish`, as with sclite's -F.
        glm: NIST's rules that rewrite both sides first.
        split_hyphens: A hyphen within a word separates two; by default so with a `glm`.
        missing: What to do about an utterance without a hypothesis; by default `fail`, and
            `empty` for a ctm file.
        speaker_from_id: A regular expression whose group finds the speaker in an id.
        resample: What the statistics take to be independent.
        """
        return self._add(
            CompareJob,
            name,
            {
                "reference": reference,
                "first": first,
                "second": second,
                "rules": rules,
                "case_sensitive": case_sensitive,
                "optional_words": optional_words,
                "fragments": fragments,
                "glm": glm,
                "split_hyphens": split_hyphens,
                "missing": missing,
                "speaker_from_id": speaker_from_id,
                "resample": resample,
            },
            options,
        )

    def train(
        self,
        name: str = "train",
        *,
        train: PathParam | None = None,
        dev: PathParam | None = None,
        train_sets: Sequence[params.TrainTrainSet] | None = None,
        dev_sets: Sequence[params.TrainDevSet] | None = None,
        dev_wer: BoolParam = False,
        model: params.TrainModel | None = None,
        start_from: params.TrainStartFrom | None = None,
        front_end: params.TrainFrontEnd | None = None,
        speed_perturbation: Sequence[FloatParam] | None = None,
        labels: params.TrainLabels | None = None,
        loss: params.TrainLoss | None = None,
        optimizer: params.TrainOptimizer | None = None,
        learning_rate: FloatParam = 0.001,
        schedule: params.TrainSchedule | None = None,
        warmup_steps: IntParam = 0,
        max_gradient_norm: FloatParam | None = None,
        batch: params.TrainBatch | None = None,
        accumulate_batches: IntParam = 1,
        sub_epochs: IntParam = 1,
        average_every: IntParam | None = None,
        precision: Literal["float32", "bfloat16"] | Value = "float32",
        non_finite: Literal["stop", "skip"] | Value = "stop",
        spec_augment: params.TrainSpecAugment | None = None,
        moving_average: params.TrainMovingAverage | None = None,
        early_stopping: params.TrainEarlyStopping | None = None,
        seed: IntParam = 1,
        num_epochs: IntParam = 1,
        save_interval: IntParam = 1,
        save_minutes: FloatParam = 15.0,
        keep_epochs: Sequence[IntParam] | None = None,
        keep_last: IntParam = 2,
        keep_best: IntParam = 4,
        **options: Unpack[Options],
    ) -> TrainJob:
        """Train a speech model.

        train: What to learn from: features, a RETURNN HDF file or, with a front_end, a
            corpus.
        dev: The same, to evaluate on after each epoch.
        train_sets: In place of `train`, several sets that are mixed.
        dev_sets: Beside `dev` or in its place, sets with scores of their own.
        dev_wer: Also score each dev set's word error rate, with a greedy search.
        model: The network: built-in layers, or a PyTorch module.
        start_from: Start from another training's weights.
        front_end: What the model gets of a corpus's audio.
        speed_perturbation: In each epoch, each training utterance is played at one of these
            speeds.
        labels: What the model's outputs stand for.
        loss: What is minimised.
        optimizer: How gradients change the weights.
        learning_rate: The rate that the schedule scales.
        schedule: How the learning rate changes.
        warmup_steps: On top of the schedule, the rate rises from 0 over so many updates.
        max_gradient_norm: A longer gradient is scaled down to this length.
        batch: How sequences are grouped.
        accumulate_batches: Batches for each update.
        sub_epochs: So many epochs together see the training data once.
        average_every: Ranks average their weights after so many updates, instead of their
            gradients in each.
        precision: bfloat16 uses autocast; the weights stay float32.
        non_finite: What a loss or gradient that is NaN or infinite does to the training.
        spec_augment: Mask parts of each training sequence; {} takes the defaults.
        moving_average: Evaluate and save an exponential moving average of the weights; {}
            takes the default.
        early_stopping: End before num_epochs once a score no longer falls.
        seed: Decides the first weights, the order, masks and dropout.
        num_epochs: How far to train; raising it continues the same job (not in the id).
        save_interval: Save every so many epochs, and the last (not in the id).
        save_minutes: Within an epoch, save so often what a new attempt resumes from (not in
            the id).
        keep_epochs: Turns clean-up on, which spares these; only they and the last are
            `checkpoints` (not in the id).
        keep_last: Clean-up also spares so many of the latest (not in the id).
        keep_best: And so many of the lowest in each score (not in the id).
        """
        return self._add(
            TrainJob,
            name,
            {
                "train": train,
                "dev": dev,
                "train_sets": train_sets,
                "dev_sets": dev_sets,
                "dev_wer": dev_wer,
                "model": model,
                "start_from": start_from,
                "front_end": front_end,
                "speed_perturbation": speed_perturbation,
                "labels": labels,
                "loss": loss,
                "optimizer": optimizer,
                "learning_rate": learning_rate,
                "schedule": schedule,
                "warmup_steps": warmup_steps,
                "max_gradient_norm": max_gradient_norm,
                "batch": batch,
                "accumulate_batches": accumulate_batches,
                "sub_epochs": sub_epochs,
                "average_every": average_every,
                "precision": precision,
                "non_finite": non_finite,
                "spec_augment": spec_augment,
                "moving_average": moving_average,
                "early_stopping": early_stopping,
                "seed": seed,
                "num_epochs": num_epochs,
                "save_interval": save_interval,
                "save_minutes": save_minutes,
                "keep_epochs": keep_epochs,
                "keep_last": keep_last,
                "keep_best": keep_best,
            },
            options,
        )

    def capture(
        self,
        name: str = "capture",
        *,
        model: params.CaptureModel | None = None,
        train: PathParam | None = None,
        dev: PathParam | None = None,
        train_sets: Sequence[params.CaptureTrainSet] | None = None,
        dev_sets: Sequence[params.CaptureDevSet] | None = None,
        front_end: params.CaptureFrontEnd | None = None,
        speed_perturbation: Sequence[FloatParam] | None = None,
        labels: params.CaptureLabels | None = None,
        loss: params.CaptureLoss | None = None,
        seed: IntParam = 1,
        **options: Unpack[Options],
    ) -> CaptureJob:
        """Check a PyTorch module and a step, and make graphs of the module if they are exact.

        model: The module.
        train: The training's data, which decides the sizes and the labels.
        dev: Its dev data.
        train_sets: In place of `train`, several sets that are mixed.
        dev_sets: Beside `dev` or in its place, sets with scores of their own.
        front_end: What the model gets of a corpus's audio.
        speed_perturbation: In each epoch, each training utterance is played at one of these
            speeds.
        labels: What the model's outputs stand for.
        loss: What is minimised.
        seed: Decides the first weights.
        """
        return self._add(
            CaptureJob,
            name,
            {
                "model": model,
                "train": train,
                "dev": dev,
                "train_sets": train_sets,
                "dev_sets": dev_sets,
                "front_end": front_end,
                "speed_perturbation": speed_perturbation,
                "labels": labels,
                "loss": loss,
                "seed": seed,
            },
            options,
        )

    def best_epoch(
        self,
        name: str = "best_epoch",
        *,
        model_dir: PathParam,
        learning_rates: PathParam,
        key: TextParam,
        index: IntParam = 0,
        only_saved: BoolParam = False,
        **options: Unpack[Options],
    ) -> BestEpochJob:
        """Find a training's best epoch.

        model_dir: The folder with a training's epoch.NNN files.
        learning_rates: That training's file of scores.
        key: The score to sort by, such as dev_loss_ctc.
        index: The place in that order: 0 is the lowest score, -1 the highest.
        only_saved: Pass over epochs that have no checkpoint, instead of failing.
        """
        return self._add(
            BestEpochJob,
            name,
            {
                "model_dir": model_dir,
                "learning_rates": learning_rates,
                "key": key,
                "index": index,
                "only_saved": only_saved,
            },
            options,
        )

    def best_checkpoint(
        self,
        name: str = "best_checkpoint",
        *,
        model_dir: PathParam,
        learning_rates: PathParam,
        key: TextParam,
        index: IntParam = 0,
        only_saved: BoolParam = False,
        **options: Unpack[Options],
    ) -> BestCheckpointJob:
        """Keep the checkpoint of a training's best epoch.

        model_dir: The folder with a training's epoch.NNN files.
        learning_rates: That training's file of scores.
        key: The score to sort by, such as dev_loss_ctc.
        index: The place in that order: 0 is the lowest score, -1 the highest.
        only_saved: Pass over epochs that have no checkpoint, instead of failing.
        """
        return self._add(
            BestCheckpointJob,
            name,
            {
                "model_dir": model_dir,
                "learning_rates": learning_rates,
                "key": key,
                "index": index,
                "only_saved": only_saved,
            },
            options,
        )

    def average_checkpoints(
        self,
        name: str = "average_checkpoints",
        *,
        checkpoints: Sequence[PathParam] | None = None,
        model_dir: PathParam | None = None,
        epochs: Sequence[IntParam] | None = None,
        best: IntParam | None = None,
        learning_rates: PathParam | None = None,
        key: TextParam | None = None,
        only_saved: BoolParam = False,
        **options: Unpack[Options],
    ) -> AverageCheckpointsJob:
        """Average the weights of several checkpoints.

        checkpoints: Files, or folders that Hugging Face's libraries saved.
        model_dir: The folder with a training's epoch.NNN files.
        epochs: Average these epochs of model_dir.
        best: Average this many epochs of model_dir: those with the lowest `key`.
        learning_rates: That training's file of scores.
        key: The score to sort by, such as dev_loss_ctc.
        only_saved: Pass over epochs that have no checkpoint, instead of failing.
        """
        return self._add(
            AverageCheckpointsJob,
            name,
            {
                "checkpoints": checkpoints,
                "model_dir": model_dir,
                "epochs": epochs,
                "best": best,
                "learning_rates": learning_rates,
                "key": key,
                "only_saved": only_saved,
            },
            options,
        )

    def onnx_export(
        self,
        name: str = "onnx_export",
        *,
        checkpoint: PathParam,
        model: params.OnnxExportModel | None = None,
        inputs: Sequence[params.OnnxExportInput] | None = None,
        input_names: Sequence[TextParam] | None = None,
        output_names: Sequence[TextParam] | None = None,
        trust_code: BoolParam = False,
        opset: IntParam = 21,
        tolerance: FloatParam | None = None,
        streaming: BoolParam = False,
        weights: Literal["float16", "int8"] | Value | None = None,
        keep_weights: Sequence[TextParam] | None = None,
        dev_features: PathParam | None = None,
        dev_corpus: PathParam | None = None,
        max_wer_increase: FloatParam | None = None,
        weights_tolerance: FloatParam | None = None,
        sherpa_onnx: params.OnnxExportSherpaOnnx | None = None,
        python_prolog: TextParam | None = None,
        returnn_config: PathParam | None = None,
        config: Mapping[str, TextParam] | None = None,
        post_config: Mapping[str, TextParam] | None = None,
        python_epilog: TextParam | None = None,
        device: Literal["cpu", "gpu"] | Value | None = None,
        returnn_python_exe: TextParam | None = None,
        returnn_root: PathParam | None = None,
        **options: Unpack[Options],
    ) -> OnnxExportJob:
        """Write a model as ONNX, and check it in ONNX Runtime at several sizes.

        checkpoint: A torch checkpoint; one from a `train` job needs nothing else.
        model: The PyTorch module that the checkpoint is for.
        inputs: The arguments of that module's forward, in order.
        input_names: Names for the inputs; with a RETURNN config, their order.
        output_names: The same for the outputs.
        trust_code: Run the checkpoint's Python code, though no training of yours has (not in
            the id).
        opset: ONNX's version of the operators.
        tolerance: The largest difference allowed; by default, what rounding explains (not in
            the id).
        streaming: Add the output `streaming`, a model that takes an utterance chunk by chunk.
        weights: Store the weights in this smaller type.
        keep_weights: Weights or layers that keep their type.
        dev_features: The word error rate on these is measured with full and small weights.
        dev_corpus: Or on this.
        max_wer_increase: How far that rate may rise, in points of percent; by default 0.5.
        weights_tolerance: The relative error that small weights may cause in an output;
            without dev data, by default 0.01 for float16, and for a module 0.1 for int8.
        sherpa_onnx: Fail unless sherpa-onnx can run this model, and add the outputs encoder
            and tokens; with `streaming`, also streaming_encoder.
        python_prolog: Python code that the config starts with.
        returnn_config: A config file, which comes next.
        config: Then these settings; a value is a Python literal, or else a string.
        post_config: Then these, which do not change the result (not in the id).
        python_epilog: Then this Python code.
        device: Where RETURNN's module runs; as needs.gpu says, with which it must agree (not
            in the id).
        returnn_python_exe: The Python to run RETURNN with; by default python3.
        returnn_root: RETURNN's sources; by default it is the package that Python has.
        """
        return self._add(
            OnnxExportJob,
            name,
            {
                "checkpoint": checkpoint,
                "model": model,
                "inputs": inputs,
                "input_names": input_names,
                "output_names": output_names,
                "trust_code": trust_code,
                "opset": opset,
                "tolerance": tolerance,
                "streaming": streaming,
                "weights": weights,
                "keep_weights": keep_weights,
                "dev_features": dev_features,
                "dev_corpus": dev_corpus,
                "max_wer_increase": max_wer_increase,
                "weights_tolerance": weights_tolerance,
                "sherpa_onnx": sherpa_onnx,
                "python_prolog": python_prolog,
                "returnn_config": returnn_config,
                "config": config,
                "post_config": post_config,
                "python_epilog": python_epilog,
                "device": device,
                "returnn_python_exe": returnn_python_exe,
                "returnn_root": returnn_root,
            },
            options,
        )

    def returnn_training(
        self,
        name: str = "returnn_training",
        *,
        python_prolog: TextParam | None = None,
        returnn_config: PathParam | None = None,
        config: Mapping[str, TextParam] | None = None,
        post_config: Mapping[str, TextParam] | None = None,
        python_epilog: TextParam | None = None,
        num_epochs: IntParam = 1,
        save_interval: IntParam = 1,
        keep_epochs: Sequence[IntParam] | None = None,
        device: Literal["cpu", "gpu"] | Value | None = None,
        distributed_launch_cmd: Literal["torchrun", "mpirun"] | Value | None = None,
        time_rqmt: FloatParam | None = None,
        mem_rqmt: FloatParam | None = None,
        cpu_rqmt: IntParam | None = None,
        horovod_num_processes: IntParam | None = None,
        multi_node_slots: IntParam | None = None,
        log_verbosity: IntParam = 3,
        returnn_python_exe: TextParam | None = None,
        returnn_root: PathParam | None = None,
        **options: Unpack[Options],
    ) -> ReturnnTrainingJob:
        """Train with RETURNN.

        python_prolog: Python code that the config starts with.
        returnn_config: A config file, which comes next.
        config: Then these settings; a value is a Python literal, or else a string.
        post_config: Then these, which do not change the result (not in the id).
        python_epilog: Then this Python code.
        num_epochs: How far to train; raising it continues the same job (not in the id).
        save_interval: Save every so many epochs, and the last (not in the id).
        keep_epochs: Turns clean-up on, which spares these; only they and the last are
            `checkpoints` (not in the id).
        device: gpu asks for one for each rank, unless needs.gpu is given (not in the id).
        distributed_launch_cmd: How ranks start; by default mpirun if the settings name
            TensorFlow or Horovod (not in the id).
        time_rqmt: needs.time, in hours (not in the id).
        mem_rqmt: needs.mem, in GiB for each rank (not in the id).
        cpu_rqmt: needs.cpu, for each rank (not in the id).
        horovod_num_processes: Another name for `ranks` (not in the id).
        multi_node_slots: Another name for needs.nodes (not in the id).
        log_verbosity: RETURNN's, from 0 to 5 (not in the id).
        returnn_python_exe: The Python to run RETURNN with; by default python3.
        returnn_root: RETURNN's sources; by default it is the package that Python has.
        """
        return self._add(
            ReturnnTrainingJob,
            name,
            {
                "python_prolog": python_prolog,
                "returnn_config": returnn_config,
                "config": config,
                "post_config": post_config,
                "python_epilog": python_epilog,
                "num_epochs": num_epochs,
                "save_interval": save_interval,
                "keep_epochs": keep_epochs,
                "device": device,
                "distributed_launch_cmd": distributed_launch_cmd,
                "time_rqmt": time_rqmt,
                "mem_rqmt": mem_rqmt,
                "cpu_rqmt": cpu_rqmt,
                "horovod_num_processes": horovod_num_processes,
                "multi_node_slots": multi_node_slots,
                "log_verbosity": log_verbosity,
                "returnn_python_exe": returnn_python_exe,
                "returnn_root": returnn_root,
            },
            options,
        )

    def returnn_training_from_file(
        self,
        name: str = "returnn_training_from_file",
        *,
        returnn_config_file: PathParam,
        parameter_dict: Mapping[str, TextParam] | None = None,
        time_rqmt: FloatParam | None = None,
        mem_rqmt: FloatParam | None = None,
        returnn_python_exe: TextParam | None = None,
        returnn_root: PathParam | None = None,
        **options: Unpack[Options],
    ) -> ReturnnTrainingFromFileJob:
        """Train with RETURNN on a config file as it is.

        returnn_config_file: It must take `model` from ext_model, and `learning_rate_file`
            from ext_learning_rate_file.
        parameter_dict: Given to RETURNN as ++KEY VALUE, without a shell.
        time_rqmt: needs.time, in hours (not in the id).
        mem_rqmt: needs.mem, in GiB for each rank (not in the id).
        returnn_python_exe: The Python to run RETURNN with; by default python3.
        returnn_root: RETURNN's sources; by default it is the package that Python has.
        """
        return self._add(
            ReturnnTrainingFromFileJob,
            name,
            {
                "returnn_config_file": returnn_config_file,
                "parameter_dict": parameter_dict,
                "time_rqmt": time_rqmt,
                "mem_rqmt": mem_rqmt,
                "returnn_python_exe": returnn_python_exe,
                "returnn_root": returnn_root,
            },
            options,
        )

    def returnn_forward(
        self,
        name: str = "returnn_forward",
        *,
        python_prolog: TextParam | None = None,
        returnn_config: PathParam | None = None,
        config: Mapping[str, TextParam] | None = None,
        post_config: Mapping[str, TextParam] | None = None,
        python_epilog: TextParam | None = None,
        model_checkpoint: PathParam | None = None,
        output_files: Sequence[TextParam],
        device: Literal["cpu", "gpu"] | Value | None = None,
        time_rqmt: FloatParam | None = None,
        mem_rqmt: FloatParam | None = None,
        cpu_rqmt: IntParam | None = None,
        log_verbosity: IntParam = 5,
        returnn_python_exe: TextParam | None = None,
        returnn_root: PathParam | None = None,
        **options: Unpack[Options],
    ) -> ReturnnForwardJob:
        """Run a model over data with RETURNN, and keep the files that its config writes.

        python_prolog: Python code that the config starts with.
        returnn_config: A config file, which comes next.
        config: Then these settings; a value is a Python literal, or else a string.
        post_config: Then these, which do not change the result (not in the id).
        python_epilog: Then this Python code.
        model_checkpoint: The weights; without them the model keeps its first ones.
        output_files: What it writes; each is an output, with _ for . and /, as output_hdf.
        device: gpu asks for one, unless needs.gpu is given (not in the id).
        time_rqmt: needs.time, in hours (not in the id).
        mem_rqmt: needs.mem, in GiB for each rank (not in the id).
        cpu_rqmt: needs.cpu, for each rank (not in the id).
        log_verbosity: RETURNN's, from 0 to 5 (not in the id).
        returnn_python_exe: The Python to run RETURNN with; by default python3.
        returnn_root: RETURNN's sources; by default it is the package that Python has.
        """
        return self._add(
            ReturnnForwardJob,
            name,
            {
                "python_prolog": python_prolog,
                "returnn_config": returnn_config,
                "config": config,
                "post_config": post_config,
                "python_epilog": python_epilog,
                "model_checkpoint": model_checkpoint,
                "output_files": output_files,
                "device": device,
                "time_rqmt": time_rqmt,
                "mem_rqmt": mem_rqmt,
                "cpu_rqmt": cpu_rqmt,
                "log_verbosity": log_verbosity,
                "returnn_python_exe": returnn_python_exe,
                "returnn_root": returnn_root,
            },
            options,
        )

    def compile_tf_graph(
        self,
        name: str = "compile_tf_graph",
        *,
        python_prolog: TextParam | None = None,
        returnn_config: PathParam | None = None,
        config: Mapping[str, TextParam] | None = None,
        post_config: Mapping[str, TextParam] | None = None,
        python_epilog: TextParam | None = None,
        train: IntParam = 0,
        eval: IntParam = 0,
        search: IntParam = 0,
        epoch: IntParam | None = None,
        device: Literal["cpu", "gpu"] | Value | None = None,
        summaries_tensor_name: TextParam | None = None,
        output_format: Literal["pb", "pbtxt", "meta", "metatxt"] | Value = "meta",
        rec_step_by_step: TextParam | None = None,
        rec_json_info: BoolParam = False,
        log_verbosity: IntParam = 4,
        verbosity: IntParam | None = None,
        returnn_python_exe: TextParam | None = None,
        returnn_root: PathParam,
        **options: Unpack[Options],
    ) -> CompileTfGraphJob:
        """Write a RETURNN network as a TensorFlow graph, the output `graph`.

        python_prolog: Python code that the config starts with.
        returnn_config: A config file, which comes next.
        config: Then these settings; a value is a Python literal, or else a string.
        post_config: Then these, which do not change the result (not in the id).
        python_epilog: Then this Python code.
        train: 1 builds it for training, and -1 with a flag for that.
        eval: 1 adds the losses.
        search: 1 builds it for search.
        epoch: For a network that changes with the epoch.
        device: What to optimise the graph for; by default the CPU.
        summaries_tensor_name: Adds a tensor of this name with all summaries.
        output_format: Only the meta formats keep collections.
        rec_step_by_step: The recurrent layer to compile one step at a time.
        rec_json_info: Also describe those steps, in the output rec_json_info.
        log_verbosity: RETURNN's, from 0 to 5 (not in the id).
        verbosity: Another name for log_verbosity, which it overrides (not in the id).
        returnn_python_exe: The Python to run RETURNN with; by default python3.
        returnn_root: RETURNN's sources; its wheel lacks the tool that this needs.
        """
        return self._add(
            CompileTfGraphJob,
            name,
            {
                "python_prolog": python_prolog,
                "returnn_config": returnn_config,
                "config": config,
                "post_config": post_config,
                "python_epilog": python_epilog,
                "train": train,
                "eval": eval,
                "search": search,
                "epoch": epoch,
                "device": device,
                "summaries_tensor_name": summaries_tensor_name,
                "output_format": output_format,
                "rec_step_by_step": rec_step_by_step,
                "rec_json_info": rec_json_info,
                "log_verbosity": log_verbosity,
                "verbosity": verbosity,
                "returnn_python_exe": returnn_python_exe,
                "returnn_root": returnn_root,
            },
            options,
        )

    def compile_native_op(
        self,
        name: str = "compile_native_op",
        *,
        native_op: TextParam | None = None,
        description: PathParam | None = None,
        cuda: BoolParam = False,
        search_numpy_blas: BoolParam = True,
        blas_lib: TextParam | None = None,
        returnn_root: PathParam | None = None,
        returnn_python_exe: TextParam | None = None,
        **options: Unpack[Options],
    ) -> CompileNativeOpJob:
        """Compile an op and its gradient into shared libraries with a C interface.

        native_op: A built-in op, such as NativeLstm2.
        description: Instead, a YAML or JSON file that describes your own.
        cuda: Compile the described op, or RETURNN's, for GPUs with nvcc.
        search_numpy_blas: Prefer the BLAS of the conda environment, which NumPy uses.
        blas_lib: The BLAS library for the op's products, instead of a search.
        returnn_root: RETURNN's sources, to build its TensorFlow op of that name instead.
        returnn_python_exe: With those, a Python that has TensorFlow; by default python3.
        """
        return self._add(
            CompileNativeOpJob,
            name,
            {
                "native_op": native_op,
                "description": description,
                "cuda": cuda,
                "search_numpy_blas": search_numpy_blas,
                "blas_lib": blas_lib,
                "returnn_root": returnn_root,
                "returnn_python_exe": returnn_python_exe,
            },
            options,
        )
