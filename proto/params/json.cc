// Written by `./dev generate` from the declarations in proto/spec.

#include "proto/params/checkpoints/average_checkpoints.h"
#include "proto/params/checkpoints/best_checkpoint.h"
#include "proto/params/checkpoints/best_epoch.h"
#include "proto/params/corpus/corpus.h"
#include "proto/params/corpus/export_corpus.h"
#include "proto/params/corpus/features.h"
#include "proto/params/export/onnx_export.h"
#include "proto/params/general/function.h"
#include "proto/params/general/select.h"
#include "proto/params/ops/compile_native_op.h"
#include "proto/params/parts/batch.h"
#include "proto/params/parts/capture_model.h"
#include "proto/params/parts/dev_set.h"
#include "proto/params/parts/early_stopping.h"
#include "proto/params/parts/front_end.h"
#include "proto/params/parts/hold_out.h"
#include "proto/params/parts/input.h"
#include "proto/params/parts/labels.h"
#include "proto/params/parts/loss.h"
#include "proto/params/parts/model.h"
#include "proto/params/parts/moving_average.h"
#include "proto/params/parts/normalize.h"
#include "proto/params/parts/optimizer.h"
#include "proto/params/parts/schedule.h"
#include "proto/params/parts/search.h"
#include "proto/params/parts/shard.h"
#include "proto/params/parts/sherpa_onnx.h"
#include "proto/params/parts/spec_augment.h"
#include "proto/params/parts/start_from.h"
#include "proto/params/parts/train_set.h"
#include "proto/params/parts/transform.h"
#include "proto/params/returnn/compile_tf_graph.h"
#include "proto/params/returnn/returnn_forward.h"
#include "proto/params/returnn/returnn_training.h"
#include "proto/params/returnn/returnn_training_from_file.h"
#include "proto/params/scoring/compare.h"
#include "proto/params/scoring/score.h"
#include "proto/params/speech/align.h"
#include "proto/params/speech/forward.h"
#include "proto/params/speech/merge_shards.h"
#include "proto/params/speech/recognize.h"
#include "proto/params/text/ngram.h"
#include "proto/params/text/perplexity.h"
#include "proto/params/text/subwords.h"
#include "proto/params/train/capture.h"
#include "proto/params/train/train.h"
#include "proto/spec/struct_fields.h"

namespace cairn::params {

void Walk(Fields& fields, Function& value) {
  fields.Required("function", value.function);
  fields.Field("arguments", value.arguments);
  fields.Field("files", value.files);
  fields.Field("results", value.results);
  fields.Field("source", value.source);
  fields.Field("versioned_source", value.versioned_source);
  fields.Field("origins", value.origins);
  fields.Field("outputs", value.outputs);
  fields.Field("values", value.values);
  fields.Field("parts", value.parts);
}

std::string_view NameOf(Select::Mode value) { return ChoiceAt(value, {"min", "max"}); }

void Walk(Fields& fields, Select& value) {
  fields.Required("metric", value.metric);
  fields.Field("mode", value.mode);
  fields.Field("labels", value.labels);
  fields.Field("files", value.files);
}

std::string_view NameOf(Normalize::LetterCase value) {
  return ChoiceAt(value, {"keep", "lower", "upper"});
}

std::string_view NameOf(Normalize::Punctuation value) {
  return ChoiceAt(value, {"keep", "remove"});
}

std::string_view NameOf(Normalize::Unicode value) {
  return ChoiceAt(value, {"keep", "nfc", "nfkc", "nfd", "nfkd"});
}

void Walk(Fields& fields, Normalize& value) {
  fields.Field("letter_case", value.letter_case);
  fields.Field("punctuation", value.punctuation);
  fields.Field("keep", value.keep);
  fields.Field("unicode", value.unicode);
}

std::string_view NameOf(HoldOut::By value) {
  return ChoiceAt(value, {"speaker", "recording", "utterance"});
}

void Walk(Fields& fields, HoldOut& value) {
  fields.Field("by", value.by);
  fields.Field("share", value.share);
  fields.Field("count", value.count);
  fields.Field("names", value.names);
  fields.Field("seed", value.seed);
}

void Walk(Fields& fields, Corpus& value) {
  fields.Field("manifest", value.manifest);
  fields.Field("folder", value.folder);
  fields.Field("transcripts", value.transcripts);
  fields.Field("join", value.join);
  fields.Field("prefixes", value.prefixes);
  fields.Field("include", value.include);
  fields.Field("exclude", value.exclude);
  fields.Field("min_duration", value.min_duration);
  fields.Field("max_duration", value.max_duration);
  fields.Field("text_from_id", value.text_from_id);
  fields.Field("speaker_from_id", value.speaker_from_id);
  fields.Field("speaker_from_path", value.speaker_from_path);
  fields.Field("normalize", value.normalize);
  fields.Field("replace_words", value.replace_words);
  fields.Field("hold_out", value.hold_out);
}

std::string_view NameOf(ExportCorpus::Format value) {
  return ChoiceAt(value, {"bliss", "lhotse", "stm"});
}

void Walk(Fields& fields, ExportCorpus& value) {
  fields.Required("corpus", value.corpus);
  fields.Required("format", value.format);
  fields.Field("corpus_name", value.corpus_name);
  fields.Field("path_prefix", value.path_prefix);
}

std::string_view NameOf(Features::Normalize value) {
  return ChoiceAt(value, {"none", "mean", "mean_variance"});
}

std::string_view NameOf(Features::Convention value) { return ChoiceAt(value, {"plain", "kaldi"}); }

void Walk(Fields& fields, Features& value) {
  fields.Required("corpus", value.corpus);
  fields.Field("sample_rate", value.sample_rate);
  fields.Field("num_mels", value.num_mels);
  fields.Field("window", value.window);
  fields.Field("hop", value.hop);
  fields.Field("min_frequency", value.min_frequency);
  fields.Field("max_frequency", value.max_frequency);
  fields.Field("normalize", value.normalize);
  fields.Field("convention", value.convention);
}

std::string_view NameOf(Subwords::Type value) { return ChoiceAt(value, {"unigram", "bpe"}); }

void Walk(Fields& fields, Subwords& value) {
  fields.Required("text", value.text);
  fields.Required("size", value.size);
  fields.Field("type", value.type);
}

void Walk(Fields&, CharactersLabels&) {}

void Walk(Fields&, WordsLabels&) {}

void Walk(Fields& fields, SentencepieceLabels& value) { fields.Required("model", value.model); }

void Walk(Fields& fields, SubwordNmtLabels& value) {
  fields.Required("codes", value.codes);
  fields.Required("vocab", value.vocab);
}

void Walk(Fields& fields, PhonemesLabels& value) {
  fields.Required("lexicon", value.lexicon);
  fields.Field("word_ends", value.word_ends);
}

std::string_view NameOf(ListLabels::Unit value) { return ChoiceAt(value, {"characters", "words"}); }

void Walk(Fields& fields, ListLabels& value) {
  fields.Field("labels", value.labels);
  fields.Field("file", value.file);
  fields.Field("blank", value.blank);
  fields.Field("unit", value.unit);
  fields.Field("word_boundary", value.word_boundary);
}

void Walk(Fields& fields, ClassesLabels& value) { fields.Field("stream", value.stream); }

void Walk(Fields& fields, AlignmentsLabels& value) {
  fields.Field("train", value.train);
  fields.Field("dev", value.dev);
}

void Walk(Fields& fields, Ngram& value) {
  fields.Required("text", value.text);
  fields.Field("more_texts", value.more_texts);
  fields.Field("order", value.order);
  fields.Field("prune", value.prune);
  fields.Field("labels", value.labels);
  fields.Field("vocabulary", value.vocabulary);
  fields.Field("add_words", value.add_words);
  fields.Field("max_words", value.max_words);
  fields.Field("sort_memory", value.sort_memory);
}

void Walk(Fields& fields, Perplexity& value) {
  fields.Required("lm", value.lm);
  fields.Required("text", value.text);
  fields.Field("labels", value.labels);
  fields.Field("trust_code", value.trust_code);
}

void Walk(Fields& fields, GreedySearch& value) {
  fields.Field("max_labels_per_frame", value.max_labels_per_frame);
  fields.Field("ctc_weight", value.ctc_weight);
  fields.Field("max_length", value.max_length);
}

void Walk(Fields& fields, Rescoring& value) {
  fields.Required("lm", value.lm);
  fields.Field("scale", value.scale);
  fields.Field("word_bonus", value.word_bonus);
}

std::string_view NameOf(BeamSearch::LmUnit value) { return ChoiceAt(value, {"words", "labels"}); }

void Walk(Fields& fields, BeamSearch& value) {
  fields.Field("size", value.size);
  fields.Field("threshold", value.threshold);
  fields.Field("lexicon", value.lexicon);
  fields.Field("lm", value.lm);
  fields.Field("lm_scale", value.lm_scale);
  fields.Field("lm_unit", value.lm_unit);
  fields.Field("word_bonus", value.word_bonus);
  fields.Field("internal_lm_scale", value.internal_lm_scale);
  fields.Field("internal_lm", value.internal_lm);
  fields.Field("nbest", value.nbest);
  fields.Field("rescoring", value.rescoring);
  fields.Field("max_labels_per_frame", value.max_labels_per_frame);
  fields.Field("ctc_weight", value.ctc_weight);
  fields.Field("max_length", value.max_length);
  fields.Field("length_exponent", value.length_exponent);
}

void Walk(Fields& fields, Shard& value) {
  fields.Required("index", value.index);
  fields.Required("count", value.count);
}

void Walk(Fields& fields, Recognize& value) {
  fields.Field("checkpoint", value.checkpoint);
  fields.Field("model", value.model);
  fields.Field("features", value.features);
  fields.Field("corpus", value.corpus);
  fields.Field("trust_code", value.trust_code);
  fields.Field("prior_scale", value.prior_scale);
  fields.Field("prior_features", value.prior_features);
  fields.Field("prior_corpus", value.prior_corpus);
  fields.Field("scores", value.scores);
  fields.Field("prior_scores", value.prior_scores);
  fields.Field("search", value.search);
  fields.Field("frame_seconds", value.frame_seconds);
  fields.Field("shards", value.shards);
  fields.Field("shard", value.shard);
}

void Walk(Fields& fields, MergeShards& value) { fields.Required("found", value.found); }

void Walk(Fields& fields, Align& value) {
  fields.Field("checkpoint", value.checkpoint);
  fields.Field("model", value.model);
  fields.Field("features", value.features);
  fields.Field("corpus", value.corpus);
  fields.Field("trust_code", value.trust_code);
  fields.Field("prior_scale", value.prior_scale);
  fields.Field("prior_features", value.prior_features);
  fields.Field("prior_corpus", value.prior_corpus);
  fields.Field("stream", value.stream);
  fields.Field("exact", value.exact);
}

void Walk(Fields& fields, Transform& value) {
  fields.Required("python", value.python);
  fields.Field("args", value.args);
  fields.Field("folder", value.folder);
}

void Walk(Fields& fields, Forward& value) {
  fields.Field("checkpoint", value.checkpoint);
  fields.Field("model", value.model);
  fields.Field("features", value.features);
  fields.Field("corpus", value.corpus);
  fields.Field("trust_code", value.trust_code);
  fields.Field("transform", value.transform);
}

std::string_view NameOf(Score::Rules value) { return ChoiceAt(value, {"auto", "sclite", "plain"}); }

std::string_view NameOf(Score::Missing value) { return ChoiceAt(value, {"fail", "empty", "skip"}); }

std::string_view NameOf(Score::Resample value) {
  return ChoiceAt(value, {"utterances", "speakers"});
}

void Walk(Fields& fields, Score& value) {
  fields.Required("reference", value.reference);
  fields.Required("hypotheses", value.hypotheses);
  fields.Field("rules", value.rules);
  fields.Field("case_sensitive", value.case_sensitive);
  fields.Field("optional_words", value.optional_words);
  fields.Field("fragments", value.fragments);
  fields.Field("glm", value.glm);
  fields.Field("split_hyphens", value.split_hyphens);
  fields.Field("missing", value.missing);
  fields.Field("speaker_from_id", value.speaker_from_id);
  fields.Field("resample", value.resample);
}

std::string_view NameOf(Compare::Rules value) {
  return ChoiceAt(value, {"auto", "sclite", "plain"});
}

std::string_view NameOf(Compare::Missing value) {
  return ChoiceAt(value, {"fail", "empty", "skip"});
}

std::string_view NameOf(Compare::Resample value) {
  return ChoiceAt(value, {"utterances", "speakers"});
}

void Walk(Fields& fields, Compare& value) {
  fields.Required("reference", value.reference);
  fields.Required("first", value.first);
  fields.Required("second", value.second);
  fields.Field("rules", value.rules);
  fields.Field("case_sensitive", value.case_sensitive);
  fields.Field("optional_words", value.optional_words);
  fields.Field("fragments", value.fragments);
  fields.Field("glm", value.glm);
  fields.Field("split_hyphens", value.split_hyphens);
  fields.Field("missing", value.missing);
  fields.Field("speaker_from_id", value.speaker_from_id);
  fields.Field("resample", value.resample);
}

void Walk(Fields& fields, TrainSet& value) {
  fields.Required("data", value.data);
  fields.Field("weight", value.weight);
  fields.Field("alignments", value.alignments);
}

void Walk(Fields& fields, DevSet& value) {
  fields.Required("name", value.name);
  fields.Required("data", value.data);
  fields.Field("alignments", value.alignments);
}

void Walk(Fields&, NormalizeLayer&) {}

void Walk(Fields& fields, StackLayer& value) { fields.Required("frames", value.frames); }

std::string_view NameOf(LinearLayer::Activation value) {
  return ChoiceAt(value, {"none", "relu", "gelu", "silu", "tanh", "sigmoid"});
}

void Walk(Fields& fields, LinearLayer& value) {
  fields.Required("units", value.units);
  fields.Field("activation", value.activation);
}

void Walk(Fields& fields, DropoutLayer& value) { fields.Required("rate", value.rate); }

void Walk(Fields& fields, LstmLayer& value) {
  fields.Required("units", value.units);
  fields.Field("bidirectional", value.bidirectional);
}

void Walk(Fields& fields, EmbeddingLayer& value) { fields.Required("units", value.units); }

void Walk(Fields&, LayerNormLayer&) {}

void Walk(Fields&, BatchNormLayer&) {}

void Walk(Fields& fields, ConvSubsamplingLayer& value) {
  fields.Required("units", value.units);
  fields.Field("convolutions", value.convolutions);
  fields.Field("channels", value.channels);
}

std::string_view NameOf(ConformerLayer::ConvNorm value) {
  return ChoiceAt(value, {"layer", "batch"});
}

std::string_view NameOf(ConformerLayer::Positions value) {
  return ChoiceAt(value, {"relative", "rotary"});
}

void Walk(Fields& fields, ConformerLayer& value) {
  fields.Field("blocks", value.blocks);
  fields.Field("heads", value.heads);
  fields.Field("expansion", value.expansion);
  fields.Field("kernel_size", value.kernel_size);
  fields.Field("conv_norm", value.conv_norm);
  fields.Field("dropout", value.dropout);
  fields.Field("attention_dropout", value.attention_dropout);
  fields.Field("positions", value.positions);
  fields.Field("causal", value.causal);
  fields.Field("chunk_size", value.chunk_size);
  fields.Field("left_context", value.left_context);
}

std::string_view NameOf(TransformerLayer::Positions value) {
  return ChoiceAt(value, {"rotary", "sinusoidal"});
}

void Walk(Fields& fields, TransformerLayer& value) {
  fields.Field("blocks", value.blocks);
  fields.Field("heads", value.heads);
  fields.Field("expansion", value.expansion);
  fields.Field("dropout", value.dropout);
  fields.Field("attention_dropout", value.attention_dropout);
  fields.Field("positions", value.positions);
  fields.Field("causal", value.causal);
  fields.Field("chunk_size", value.chunk_size);
  fields.Field("left_context", value.left_context);
}

void Walk(Fields& fields, Model& value) {
  fields.Field("layers", value.layers);
  fields.Field("python", value.python);
  fields.Field("args", value.args);
  fields.Field("captured", value.captured);
}

void Walk(Fields& fields, StartFrom& value) {
  fields.Required("checkpoint", value.checkpoint);
  fields.Field("except", value.except);
}

std::string_view NameOf(LogMelFrontEnd::Normalize value) {
  return ChoiceAt(value, {"none", "mean", "mean_variance"});
}

std::string_view NameOf(LogMelFrontEnd::Convention value) {
  return ChoiceAt(value, {"plain", "kaldi"});
}

void Walk(Fields& fields, LogMelFrontEnd& value) {
  fields.Field("sample_rate", value.sample_rate);
  fields.Field("num_mels", value.num_mels);
  fields.Field("window", value.window);
  fields.Field("hop", value.hop);
  fields.Field("min_frequency", value.min_frequency);
  fields.Field("max_frequency", value.max_frequency);
  fields.Field("normalize", value.normalize);
  fields.Field("convention", value.convention);
}

std::string_view NameOf(WaveformFrontEnd::Normalize value) {
  return ChoiceAt(value, {"none", "mean", "mean_variance"});
}

void Walk(Fields& fields, WaveformFrontEnd& value) {
  fields.Field("sample_rate", value.sample_rate);
  fields.Field("normalize", value.normalize);
}

void Walk(Fields& fields, IntermediateCtc& value) {
  fields.Required("layer", value.layer);
  fields.Field("block", value.block);
  fields.Field("scale", value.scale);
}

void Walk(Fields& fields, CtcLoss& value) {
  fields.Field("intermediate_ctc", value.intermediate_ctc);
}

std::string_view NameOf(FullSumLoss::Silence value) {
  return ChoiceAt(value, {"none", "edges", "between"});
}

void Walk(Fields& fields, FullSumLoss& value) {
  fields.Field("states_per_label", value.states_per_label);
  fields.Field("loop_probability", value.loop_probability);
  fields.Field("silence", value.silence);
}

void Walk(Fields& fields, CrossEntropyLoss& value) {
  fields.Field("chunk_size", value.chunk_size);
  fields.Field("chunk_step", value.chunk_step);
}

void Walk(Fields& fields, Predictor& value) {
  fields.Field("context", value.context);
  fields.Field("units", value.units);
  fields.Field("dropout", value.dropout);
}

void Walk(Fields& fields, Joiner& value) { fields.Field("units", value.units); }

void Walk(Fields& fields, Pruning& value) {
  fields.Field("band", value.band);
  fields.Field("simple_scale", value.simple_scale);
  fields.Field("warmup_steps", value.warmup_steps);
  fields.Field("predictor_only_scale", value.predictor_only_scale);
}

void Walk(Fields& fields, TransducerLoss& value) {
  fields.Field("predictor", value.predictor);
  fields.Field("joiner", value.joiner);
  fields.Field("pruning", value.pruning);
  fields.Field("ctc_scale", value.ctc_scale);
}

std::string_view NameOf(Decoder::Positions value) {
  return ChoiceAt(value, {"rotary", "sinusoidal"});
}

void Walk(Fields& fields, Decoder& value) {
  fields.Field("blocks", value.blocks);
  fields.Field("heads", value.heads);
  fields.Field("expansion", value.expansion);
  fields.Field("dropout", value.dropout);
  fields.Field("attention_dropout", value.attention_dropout);
  fields.Field("positions", value.positions);
  fields.Field("units", value.units);
}

void Walk(Fields& fields, AttentionLoss& value) {
  fields.Field("decoder", value.decoder);
  fields.Field("ctc_weight", value.ctc_weight);
  fields.Field("label_smoothing", value.label_smoothing);
  fields.Field("intermediate_ctc", value.intermediate_ctc);
}

void Walk(Fields&, LanguageModelLoss&) {}

void Walk(Fields& fields, PythonLoss& value) {
  fields.Required("step", value.step);
  fields.Field("folder", value.folder);
}

void Walk(Fields& fields, Group& value) {
  fields.Required("match", value.match);
  fields.Field("learning_rate_factor", value.learning_rate_factor);
  fields.Field("weight_decay", value.weight_decay);
  fields.Field("frozen_until", value.frozen_until);
  fields.Field("frozen", value.frozen);
}

void Walk(Fields& fields, AdamOptimizer& value) {
  fields.Field("beta1", value.beta1);
  fields.Field("beta2", value.beta2);
  fields.Field("epsilon", value.epsilon);
  fields.Field("weight_decay", value.weight_decay);
  fields.Field("groups", value.groups);
}

void Walk(Fields& fields, AdamwOptimizer& value) {
  fields.Field("beta1", value.beta1);
  fields.Field("beta2", value.beta2);
  fields.Field("epsilon", value.epsilon);
  fields.Field("weight_decay", value.weight_decay);
  fields.Field("groups", value.groups);
}

void Walk(Fields& fields, RadamOptimizer& value) {
  fields.Field("beta1", value.beta1);
  fields.Field("beta2", value.beta2);
  fields.Field("epsilon", value.epsilon);
  fields.Field("weight_decay", value.weight_decay);
  fields.Field("decoupled_weight_decay", value.decoupled_weight_decay);
  fields.Field("groups", value.groups);
}

void Walk(Fields& fields, SgdOptimizer& value) {
  fields.Field("momentum", value.momentum);
  fields.Field("dampening", value.dampening);
  fields.Field("nesterov", value.nesterov);
  fields.Field("weight_decay", value.weight_decay);
  fields.Field("groups", value.groups);
}

void Walk(Fields& fields, PythonOptimizer& value) {
  fields.Required("factory", value.factory);
  fields.Field("args", value.args);
  fields.Field("folder", value.folder);
  fields.Field("groups", value.groups);
}

void Walk(Fields&, ConstantSchedule&) {}

void Walk(Fields& fields, OneCycleSchedule& value) {
  fields.Required("epochs", value.epochs);
  fields.Field("peak_at", value.peak_at);
  fields.Field("initial_factor", value.initial_factor);
  fields.Field("final_factor", value.final_factor);
}

void Walk(Fields& fields, Point& value) {
  fields.Required("epoch", value.epoch);
  fields.Required("factor", value.factor);
}

void Walk(Fields& fields, PiecewiseSchedule& value) { fields.Required("points", value.points); }

void Walk(Fields& fields, CosineSchedule& value) {
  fields.Required("epochs", value.epochs);
  fields.Field("final_factor", value.final_factor);
}

void Walk(Fields& fields, NoamSchedule& value) {
  fields.Field("warmup_steps", value.warmup_steps);
  fields.Field("model_size", value.model_size);
}

void Walk(Fields& fields, NewbobSchedule& value) {
  fields.Field("key", value.key);
  fields.Field("threshold", value.threshold);
  fields.Field("decay", value.decay);
  fields.Field("growth", value.growth);
  fields.Field("min_learning_rate", value.min_learning_rate);
  fields.Field("min_epochs_per_rate", value.min_epochs_per_rate);
  fields.Field("divide_by_old", value.divide_by_old);
}

void Walk(Fields& fields, NewbobAbsSchedule& value) {
  fields.Field("key", value.key);
  fields.Field("threshold", value.threshold);
  fields.Field("decay", value.decay);
  fields.Field("growth", value.growth);
  fields.Field("min_learning_rate", value.min_learning_rate);
  fields.Field("min_epochs_per_rate", value.min_epochs_per_rate);
}

void Walk(Fields& fields, NewbobMultiEpochSchedule& value) {
  fields.Field("key", value.key);
  fields.Field("threshold", value.threshold);
  fields.Field("decay", value.decay);
  fields.Field("growth", value.growth);
  fields.Field("min_learning_rate", value.min_learning_rate);
  fields.Field("min_epochs_per_rate", value.min_epochs_per_rate);
  fields.Field("divide_by_old", value.divide_by_old);
  fields.Field("epochs", value.epochs);
  fields.Field("update_interval", value.update_interval);
  fields.Field("growth_threshold", value.growth_threshold);
}

void Walk(Fields& fields, Batch& value) {
  fields.Field("max_sequences", value.max_sequences);
  fields.Field("max_frames", value.max_frames);
  fields.Field("sort_window", value.sort_window);
}

void Walk(Fields& fields, SpecAugment& value) {
  fields.Field("time_masks", value.time_masks);
  fields.Field("max_time_width", value.max_time_width);
  fields.Field("max_time_fraction", value.max_time_fraction);
  fields.Field("feature_masks", value.feature_masks);
  fields.Field("max_feature_width", value.max_feature_width);
}

void Walk(Fields& fields, MovingAverage& value) { fields.Field("decay", value.decay); }

void Walk(Fields& fields, EarlyStopping& value) {
  fields.Required("patience", value.patience);
  fields.Field("key", value.key);
  fields.Field("min_change", value.min_change);
}

std::string_view NameOf(Train::Precision value) { return ChoiceAt(value, {"float32", "bfloat16"}); }

std::string_view NameOf(Train::NonFinite value) { return ChoiceAt(value, {"stop", "skip"}); }

void Walk(Fields& fields, Train& value) {
  fields.Field("train", value.train);
  fields.Field("dev", value.dev);
  fields.Field("train_sets", value.train_sets);
  fields.Field("dev_sets", value.dev_sets);
  fields.Field("dev_wer", value.dev_wer);
  fields.Field("model", value.model);
  fields.Field("start_from", value.start_from);
  fields.Field("front_end", value.front_end);
  fields.Field("speed_perturbation", value.speed_perturbation);
  fields.Field("labels", value.labels);
  fields.Field("loss", value.loss);
  fields.Field("optimizer", value.optimizer);
  fields.Field("learning_rate", value.learning_rate);
  fields.Field("schedule", value.schedule);
  fields.Field("warmup_steps", value.warmup_steps);
  fields.Field("max_gradient_norm", value.max_gradient_norm);
  fields.Field("batch", value.batch);
  fields.Field("accumulate_batches", value.accumulate_batches);
  fields.Field("sub_epochs", value.sub_epochs);
  fields.Field("average_every", value.average_every);
  fields.Field("precision", value.precision);
  fields.Field("non_finite", value.non_finite);
  fields.Field("spec_augment", value.spec_augment);
  fields.Field("moving_average", value.moving_average);
  fields.Field("early_stopping", value.early_stopping);
  fields.Field("seed", value.seed);
  fields.Field("num_epochs", value.num_epochs);
  fields.Field("save_interval", value.save_interval);
  fields.Field("save_minutes", value.save_minutes);
  fields.Field("keep_epochs", value.keep_epochs);
  fields.Field("keep_last", value.keep_last);
  fields.Field("keep_best", value.keep_best);
}

void Walk(Fields& fields, CaptureModel& value) {
  fields.Required("python", value.python);
  fields.Field("args", value.args);
  fields.Field("folder", value.folder);
}

void Walk(Fields& fields, Capture& value) {
  fields.Field("model", value.model);
  fields.Field("train", value.train);
  fields.Field("dev", value.dev);
  fields.Field("train_sets", value.train_sets);
  fields.Field("dev_sets", value.dev_sets);
  fields.Field("front_end", value.front_end);
  fields.Field("speed_perturbation", value.speed_perturbation);
  fields.Field("labels", value.labels);
  fields.Field("loss", value.loss);
  fields.Field("seed", value.seed);
}

void Walk(Fields& fields, BestEpoch& value) {
  fields.Required("model_dir", value.model_dir);
  fields.Required("learning_rates", value.learning_rates);
  fields.Required("key", value.key);
  fields.Field("index", value.index);
  fields.Field("only_saved", value.only_saved);
}

void Walk(Fields& fields, BestCheckpoint& value) {
  fields.Required("model_dir", value.model_dir);
  fields.Required("learning_rates", value.learning_rates);
  fields.Required("key", value.key);
  fields.Field("index", value.index);
  fields.Field("only_saved", value.only_saved);
}

void Walk(Fields& fields, AverageCheckpoints& value) {
  fields.Field("checkpoints", value.checkpoints);
  fields.Field("model_dir", value.model_dir);
  fields.Field("epochs", value.epochs);
  fields.Field("best", value.best);
  fields.Field("learning_rates", value.learning_rates);
  fields.Field("key", value.key);
  fields.Field("only_saved", value.only_saved);
}

std::string_view NameOf(Input::Dtype value) {
  return ChoiceAt(value, {"float32", "float64", "float16", "int64", "int32", "bool"});
}

void Walk(Fields& fields, Input& value) {
  fields.Required("name", value.name);
  fields.Required("shape", value.shape);
  fields.Field("dtype", value.dtype);
  fields.Field("lengths_of", value.lengths_of);
  fields.Field("classes", value.classes);
}

std::string_view NameOf(SherpaOnnx::Type value) { return ChoiceAt(value, {"transducer", "ctc"}); }

void Walk(Fields& fields, SherpaOnnx& value) {
  fields.Field("type", value.type);
  fields.Field("max_labels_per_frame", value.max_labels_per_frame);
  fields.Field("chunk_frames", value.chunk_frames);
}

std::string_view NameOf(OnnxExport::Weights value) { return ChoiceAt(value, {"float16", "int8"}); }

std::string_view NameOf(OnnxExport::Device value) { return ChoiceAt(value, {"cpu", "gpu"}); }

void Walk(Fields& fields, OnnxExport& value) {
  fields.Required("checkpoint", value.checkpoint);
  fields.Field("model", value.model);
  fields.Field("inputs", value.inputs);
  fields.Field("input_names", value.input_names);
  fields.Field("output_names", value.output_names);
  fields.Field("trust_code", value.trust_code);
  fields.Field("opset", value.opset);
  fields.Field("tolerance", value.tolerance);
  fields.Field("streaming", value.streaming);
  fields.Field("weights", value.weights);
  fields.Field("keep_weights", value.keep_weights);
  fields.Field("dev_features", value.dev_features);
  fields.Field("dev_corpus", value.dev_corpus);
  fields.Field("max_wer_increase", value.max_wer_increase);
  fields.Field("weights_tolerance", value.weights_tolerance);
  fields.Field("sherpa_onnx", value.sherpa_onnx);
  fields.Field("python_prolog", value.python_prolog);
  fields.Field("returnn_config", value.returnn_config);
  fields.Field("config", value.config);
  fields.Field("post_config", value.post_config);
  fields.Field("python_epilog", value.python_epilog);
  fields.Field("device", value.device);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
  fields.Field("returnn_root", value.returnn_root);
}

std::string_view NameOf(ReturnnTraining::Device value) { return ChoiceAt(value, {"cpu", "gpu"}); }

std::string_view NameOf(ReturnnTraining::DistributedLaunchCmd value) {
  return ChoiceAt(value, {"torchrun", "mpirun"});
}

void Walk(Fields& fields, ReturnnTraining& value) {
  fields.Field("python_prolog", value.python_prolog);
  fields.Field("returnn_config", value.returnn_config);
  fields.Field("config", value.config);
  fields.Field("post_config", value.post_config);
  fields.Field("python_epilog", value.python_epilog);
  fields.Field("num_epochs", value.num_epochs);
  fields.Field("save_interval", value.save_interval);
  fields.Field("keep_epochs", value.keep_epochs);
  fields.Field("device", value.device);
  fields.Field("distributed_launch_cmd", value.distributed_launch_cmd);
  fields.Field("time_rqmt", value.time_rqmt);
  fields.Field("mem_rqmt", value.mem_rqmt);
  fields.Field("cpu_rqmt", value.cpu_rqmt);
  fields.Field("horovod_num_processes", value.horovod_num_processes);
  fields.Field("multi_node_slots", value.multi_node_slots);
  fields.Field("log_verbosity", value.log_verbosity);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
  fields.Field("returnn_root", value.returnn_root);
}

void Walk(Fields& fields, ReturnnTrainingFromFile& value) {
  fields.Required("returnn_config_file", value.returnn_config_file);
  fields.Field("parameter_dict", value.parameter_dict);
  fields.Field("time_rqmt", value.time_rqmt);
  fields.Field("mem_rqmt", value.mem_rqmt);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
  fields.Field("returnn_root", value.returnn_root);
}

std::string_view NameOf(ReturnnForward::Device value) { return ChoiceAt(value, {"cpu", "gpu"}); }

void Walk(Fields& fields, ReturnnForward& value) {
  fields.Field("python_prolog", value.python_prolog);
  fields.Field("returnn_config", value.returnn_config);
  fields.Field("config", value.config);
  fields.Field("post_config", value.post_config);
  fields.Field("python_epilog", value.python_epilog);
  fields.Field("model_checkpoint", value.model_checkpoint);
  fields.Required("output_files", value.output_files);
  fields.Field("device", value.device);
  fields.Field("time_rqmt", value.time_rqmt);
  fields.Field("mem_rqmt", value.mem_rqmt);
  fields.Field("cpu_rqmt", value.cpu_rqmt);
  fields.Field("log_verbosity", value.log_verbosity);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
  fields.Field("returnn_root", value.returnn_root);
}

std::string_view NameOf(CompileTfGraph::Device value) { return ChoiceAt(value, {"cpu", "gpu"}); }

std::string_view NameOf(CompileTfGraph::OutputFormat value) {
  return ChoiceAt(value, {"pb", "pbtxt", "meta", "metatxt"});
}

void Walk(Fields& fields, CompileTfGraph& value) {
  fields.Field("python_prolog", value.python_prolog);
  fields.Field("returnn_config", value.returnn_config);
  fields.Field("config", value.config);
  fields.Field("post_config", value.post_config);
  fields.Field("python_epilog", value.python_epilog);
  fields.Field("train", value.train);
  fields.Field("eval", value.eval);
  fields.Field("search", value.search);
  fields.Field("epoch", value.epoch);
  fields.Field("device", value.device);
  fields.Field("summaries_tensor_name", value.summaries_tensor_name);
  fields.Field("output_format", value.output_format);
  fields.Field("rec_step_by_step", value.rec_step_by_step);
  fields.Field("rec_json_info", value.rec_json_info);
  fields.Field("log_verbosity", value.log_verbosity);
  fields.Field("verbosity", value.verbosity);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
  fields.Required("returnn_root", value.returnn_root);
}

void Walk(Fields& fields, CompileNativeOp& value) {
  fields.Field("native_op", value.native_op);
  fields.Field("description", value.description);
  fields.Field("cuda", value.cuda);
  fields.Field("search_numpy_blas", value.search_numpy_blas);
  fields.Field("blas_lib", value.blas_lib);
  fields.Field("returnn_root", value.returnn_root);
  fields.Field("returnn_python_exe", value.returnn_python_exe);
}

template absl::StatusOr<Align> FromJson(const Json&);
template Json ToJson(const Align&);
template absl::StatusOr<AverageCheckpoints> FromJson(const Json&);
template Json ToJson(const AverageCheckpoints&);
template absl::StatusOr<Batch> FromJson(const Json&);
template Json ToJson(const Batch&);
template absl::StatusOr<BestCheckpoint> FromJson(const Json&);
template Json ToJson(const BestCheckpoint&);
template absl::StatusOr<BestEpoch> FromJson(const Json&);
template Json ToJson(const BestEpoch&);
template absl::StatusOr<Capture> FromJson(const Json&);
template Json ToJson(const Capture&);
template absl::StatusOr<CaptureModel> FromJson(const Json&);
template Json ToJson(const CaptureModel&);
template absl::StatusOr<Compare> FromJson(const Json&);
template Json ToJson(const Compare&);
template absl::StatusOr<CompileNativeOp> FromJson(const Json&);
template Json ToJson(const CompileNativeOp&);
template absl::StatusOr<CompileTfGraph> FromJson(const Json&);
template Json ToJson(const CompileTfGraph&);
template absl::StatusOr<Corpus> FromJson(const Json&);
template Json ToJson(const Corpus&);
template absl::StatusOr<Decoder> FromJson(const Json&);
template Json ToJson(const Decoder&);
template absl::StatusOr<DevSet> FromJson(const Json&);
template Json ToJson(const DevSet&);
template absl::StatusOr<EarlyStopping> FromJson(const Json&);
template Json ToJson(const EarlyStopping&);
template absl::StatusOr<ExportCorpus> FromJson(const Json&);
template Json ToJson(const ExportCorpus&);
template absl::StatusOr<Features> FromJson(const Json&);
template Json ToJson(const Features&);
template absl::StatusOr<Forward> FromJson(const Json&);
template Json ToJson(const Forward&);
template absl::StatusOr<FrontEnd> FromJson(const Json&);
template Json ToJson(const FrontEnd&);
template absl::StatusOr<Function> FromJson(const Json&);
template Json ToJson(const Function&);
template absl::StatusOr<Group> FromJson(const Json&);
template Json ToJson(const Group&);
template absl::StatusOr<HoldOut> FromJson(const Json&);
template Json ToJson(const HoldOut&);
template absl::StatusOr<Input> FromJson(const Json&);
template Json ToJson(const Input&);
template absl::StatusOr<IntermediateCtc> FromJson(const Json&);
template Json ToJson(const IntermediateCtc&);
template absl::StatusOr<Joiner> FromJson(const Json&);
template Json ToJson(const Joiner&);
template absl::StatusOr<Labels> FromJson(const Json&);
template Json ToJson(const Labels&);
template absl::StatusOr<Layer> FromJson(const Json&);
template Json ToJson(const Layer&);
template absl::StatusOr<Loss> FromJson(const Json&);
template Json ToJson(const Loss&);
template absl::StatusOr<MergeShards> FromJson(const Json&);
template Json ToJson(const MergeShards&);
template absl::StatusOr<Model> FromJson(const Json&);
template Json ToJson(const Model&);
template absl::StatusOr<MovingAverage> FromJson(const Json&);
template Json ToJson(const MovingAverage&);
template absl::StatusOr<Ngram> FromJson(const Json&);
template Json ToJson(const Ngram&);
template absl::StatusOr<Normalize> FromJson(const Json&);
template Json ToJson(const Normalize&);
template absl::StatusOr<OnnxExport> FromJson(const Json&);
template Json ToJson(const OnnxExport&);
template absl::StatusOr<Optimizer> FromJson(const Json&);
template Json ToJson(const Optimizer&);
template absl::StatusOr<Perplexity> FromJson(const Json&);
template Json ToJson(const Perplexity&);
template absl::StatusOr<Point> FromJson(const Json&);
template Json ToJson(const Point&);
template absl::StatusOr<Predictor> FromJson(const Json&);
template Json ToJson(const Predictor&);
template absl::StatusOr<Pruning> FromJson(const Json&);
template Json ToJson(const Pruning&);
template absl::StatusOr<Recognize> FromJson(const Json&);
template Json ToJson(const Recognize&);
template absl::StatusOr<Rescoring> FromJson(const Json&);
template Json ToJson(const Rescoring&);
template absl::StatusOr<ReturnnForward> FromJson(const Json&);
template Json ToJson(const ReturnnForward&);
template absl::StatusOr<ReturnnTraining> FromJson(const Json&);
template Json ToJson(const ReturnnTraining&);
template absl::StatusOr<ReturnnTrainingFromFile> FromJson(const Json&);
template Json ToJson(const ReturnnTrainingFromFile&);
template absl::StatusOr<Schedule> FromJson(const Json&);
template Json ToJson(const Schedule&);
template absl::StatusOr<Score> FromJson(const Json&);
template Json ToJson(const Score&);
template absl::StatusOr<Search> FromJson(const Json&);
template Json ToJson(const Search&);
template absl::StatusOr<Select> FromJson(const Json&);
template Json ToJson(const Select&);
template absl::StatusOr<Shard> FromJson(const Json&);
template Json ToJson(const Shard&);
template absl::StatusOr<SherpaOnnx> FromJson(const Json&);
template Json ToJson(const SherpaOnnx&);
template absl::StatusOr<SpecAugment> FromJson(const Json&);
template Json ToJson(const SpecAugment&);
template absl::StatusOr<StartFrom> FromJson(const Json&);
template Json ToJson(const StartFrom&);
template absl::StatusOr<Subwords> FromJson(const Json&);
template Json ToJson(const Subwords&);
template absl::StatusOr<Train> FromJson(const Json&);
template Json ToJson(const Train&);
template absl::StatusOr<TrainSet> FromJson(const Json&);
template Json ToJson(const TrainSet&);
template absl::StatusOr<Transform> FromJson(const Json&);
template Json ToJson(const Transform&);
template absl::StatusOr<std::vector<DevSet>> FromJson(const Json&);
template Json ToJson(const std::vector<DevSet>&);
template absl::StatusOr<std::vector<Group>> FromJson(const Json&);
template Json ToJson(const std::vector<Group>&);
template absl::StatusOr<std::vector<Input>> FromJson(const Json&);
template Json ToJson(const std::vector<Input>&);
template absl::StatusOr<std::vector<IntermediateCtc>> FromJson(const Json&);
template Json ToJson(const std::vector<IntermediateCtc>&);
template absl::StatusOr<std::vector<Layer>> FromJson(const Json&);
template Json ToJson(const std::vector<Layer>&);
template absl::StatusOr<std::vector<Point>> FromJson(const Json&);
template Json ToJson(const std::vector<Point>&);
template absl::StatusOr<std::vector<TrainSet>> FromJson(const Json&);
template Json ToJson(const std::vector<TrainSet>&);

}  // namespace cairn::params
