#include "proto/spec/training/losses.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "proto/spec/training/parts.h"
#include "proto/spec/training/python_code.h"

namespace cairn::spec {
namespace {

Param IntermediateCtc() {
  return List(
             "intermediate_ctc",
             "Further CTC losses within the layers, each with an output layer of its own",
             Record("", "",
                    {Int("layer", "It follows this one of model.layers, counted from 0").AtLeast(0),
                     Int("block", "Or this block of that conformer or transformer, counted from 0")
                         .AtLeast(0)
                         .Optional(),
                     Float("scale", "It is added with this factor").Default(0.3).AtLeast(0)}))
      .Default(Json::array());
}

// `scores` with those that the parameter `intermediate_ctc` adds.
LossScores WithIntermediateCtc(LossScores scores, const Json& loss) {
  for (const Json& place : loss["intermediate_ctc"]) {
    const Json &layer = place["layer"], &block = place["block"];
    if (layer.is_object() || block.is_object()) {
      scores.has_other_losses = true;
    } else {
      scores.on_all_data.push_back(absl::StrCat("loss_ctc_layer", layer.dump(),
                                                block.is_null() ? "" : "_block" + block.dump()));
    }
  }
  return scores;
}

LossDeclaration DeclareCtc() {
  return {
      .params = Record("ctc",
                       "Connectionist temporal classification; the blank is the last output, "
                       "unless a list of labels has one",
                       {IntermediateCtc()}),
      .scores =
          [](const Json& loss) {
            return WithIntermediateCtc({.on_all_data = {"loss_ctc"}, .on_dev_data = {"error_ctc"}},
                                       loss);
          },
      .transcribes = true,
      .has_ctc_outputs = true,
  };
}

LossDeclaration DeclareFullSum() {
  return {
      .params =
          Record("full_sum", "The sum over all paths through a left-to-right HMM of the labels",
                 {
                     Int("states_per_label", "Each is an output of the model")
                         .Default(1)
                         .AtLeast(1)
                         .AtMost(100),
                     Float("loop_probability", "Of staying in a state")
                         .Default(0.5)
                         .AtLeast(0.001)
                         .AtMost(0.999),
                     Choice("silence",
                            "Where a path may be silent: nowhere, at its ends, or between "
                            "labels too",
                            {"none", "edges", "between"})
                         .Default("edges"),
                 }),
      .scores = [](const Json&) { return LossScores{.on_all_data = {"loss_full_sum"}}; },
  };
}

absl::Status CheckCrossEntropy(const Json& params) {
  const Json &labels = params["labels"], &loss = params["loss"];
  if (labels["type"] != "alignments" && labels["type"] != "classes") {
    return Invalid("loss: cross_entropy needs labels of the type `alignments` or `classes`");
  }
  if (loss["chunk_size"].is_null() && !loss["chunk_step"].is_null()) {
    return Invalid("loss: chunk_step needs chunk_size");
  }
  return absl::OkStatus();
}

LossDeclaration DeclareCrossEntropy() {
  return {
      .params = Record(
          "cross_entropy", "Against one class for each frame",
          {
              Int("chunk_size", "Train on chunks of this many input frames").AtLeast(1).Optional(),
              Int("chunk_step", "Frames from one chunk's start to the next; by default chunk_size")
                  .AtLeast(1)
                  .Optional(),
          }),
      .scores =
          [](const Json&) {
            return LossScores{.on_all_data = {"loss_ce"}, .on_dev_data = {"error_ce"}};
          },
      .takes_alignments = true,
      .check = CheckCrossEntropy,
  };
}

// Here and for the attention loss, a factor that is still a reference counts as being above 0.
LossScores TransducerScores(const Json& loss) {
  LossScores scores = {.on_all_data = {"loss_transducer"}, .on_dev_data = {"error_transducer"}};
  if (!loss["pruning"].is_null()) scores.on_all_data.emplace_back("loss_simple");
  if (loss["ctc_scale"] != 0) scores.on_all_data.emplace_back("loss_ctc");
  return scores;
}

LossDeclaration DeclareTransducer() {
  return {
      .params = Record(
          "transducer",
          "Of a predictor and a joiner on the model's output, which is then the encoder's",
          {Record("predictor", "It has no state, and sees only the last labels",
                  {Int("context", "How many of them").Default(2).AtLeast(1).AtMost(16),
                   Int("units", "The size of their embeddings, and of its layer")
                       .Default(256)
                       .AtLeast(1),
                   Float("dropout", "After that layer").Default(0.0).AtLeast(0).AtMost(0.99)}),
           Record("joiner",
                  "It adds the predictor's output to the encoder's, and scores the outputs",
                  {Int("units", "The size of that sum").Default(256).AtLeast(1)}),
           Record(
               "pruning",
               "Run the joiner only where a simple one finds paths; {} takes the defaults",
               {Int("band", "The prefixes kept for each frame, which then holds one label fewer")
                    .Default(5)
                    .AtLeast(2)
                    .AtMost(1000),
                Float("simple_scale", "The simple joiner's loss is added with this factor")
                    .Default(0.5)
                    .AtLeast(0.001),
                Int("warmup_steps",
                    "Over so many updates that factor comes from 1, and the pruned loss's rises "
                    "from 0.1 to 1")
                    .Default(2000)
                    .AtLeast(0),
                Float("predictor_only_scale",
                      "The share of the simple joiner's scores that comes from the predictor alone")
                    .Default(0.25)
                    .AtLeast(0)
                    .AtMost(0.99)})
               .Optional(),
           Float("ctc_scale", "A CTC loss on the encoder is added with this factor")
               .Default(0.0)
               .AtLeast(0)}),
      .scores = TransducerScores,
      .transcribes = true,
  };
}

LossScores AttentionScores(const Json& loss) {
  LossScores scores = {.on_all_data = {"loss_attention"}, .on_dev_data = {"error_attention"}};
  if (loss["ctc_weight"] != 0) scores.on_all_data.emplace_back("loss_ctc");
  return WithIntermediateCtc(std::move(scores), loss);
}

LossDeclaration DeclareAttention() {
  std::vector<Param> decoder = TransformerParams(/*blocks=*/6, "sinusoidal");
  decoder.push_back(Int("units", "Its width; by default the encoder's").AtLeast(1).Optional());
  return {
      .params = Record(
          "attention", "Of a Transformer decoder on the model's output, jointly with CTC",
          {Record("decoder", "Its blocks", std::move(decoder)),
           Float("ctc_weight",
                 "CTC's share of the loss; with 0 the model has no output layer for it")
               .Default(0.3)
               .AtLeast(0)
               .AtMost(0.99),
           Float("label_smoothing", "The share of each target that is spread over all outputs")
               .Default(0.1)
               .AtLeast(0)
               .AtMost(0.99),
           IntermediateCtc()}),
      .scores = AttentionScores,
      .transcribes = true,
  };
}

// What this loss asks of the model's layers is checked in layer_checks.cc.
LossDeclaration DeclareLanguageModel() {
  return {
      .params = Record("language_model",
                       "Of each next label of a text, which `train` and `dev` then are", {}),
      .scores = [](const Json&) { return LossScores{.on_all_data = {"loss_lm", "perplexity"}}; },
  };
}

LossDeclaration DeclarePythonStep() {
  return {
      .params = Record("python", "Any losses, from a function of your own",
                       {String("step",
                               "FILE:FUNCTION, which maps the model and a cairn.Batch to a dict "
                               "of cairn.Loss"),
                        PythonFolder()}),
      .transcribes = true,
      .has_ctc_outputs = true,
      .takes_alignments = true,
  };
}

}  // namespace

const std::vector<LossDeclaration>& AllLosses() {
  static const auto& losses = *new std::vector<LossDeclaration>{
      DeclareCtc(),       DeclareFullSum(),       DeclareCrossEntropy(), DeclareTransducer(),
      DeclareAttention(), DeclareLanguageModel(), DeclarePythonStep(),
  };
  return losses;
}

const LossDeclaration* FindLoss(const Json& loss) {
  for (const LossDeclaration& declared : AllLosses()) {
    if (loss["type"] == declared.params.name) return &declared;
  }
  return nullptr;
}

absl::Status CheckLossNames(const Json& loss, const std::vector<std::string>& names) {
  const std::string type = loss["type"];
  std::set<std::string> reported, declared;
  for (const std::string& name : names) {
    if (!reported.insert("loss_" + name).second)
      return Invalid("the loss `", type, "` has '", name, "' twice in its LossNames");
  }
  const LossDeclaration* declaration = FindLoss(loss);
  if (declaration == nullptr || declaration->scores == nullptr) return absl::OkStatus();
  const LossScores scores = declaration->scores(loss);
  for (const std::string& score : scores.on_all_data) {
    if (score.starts_with("loss_")) declared.insert(score);
  }
  if (scores.has_other_losses ? std::ranges::includes(reported, declared) : reported == declared)
    return absl::OkStatus();
  return Invalid("the loss `", type, "` reports ", absl::StrJoin(reported, ", "), " but declares ",
                 absl::StrJoin(declared, ", "),
                 "; make its LossNames agree with its scores in proto/spec/training/losses.cc");
}

absl::Status CheckErrorName(const Json& loss, const std::string& name) {
  const LossDeclaration* declaration = FindLoss(loss);
  if (declaration == nullptr || declaration->scores == nullptr) return absl::OkStatus();
  const std::vector<std::string> declared = declaration->scores(loss).on_dev_data;
  std::vector<std::string> reported;
  if (!name.empty()) reported.push_back("error_" + name);
  if (reported == declared) return absl::OkStatus();
  return Invalid("the loss `", declaration->params.name, "` counts [",
                 absl::StrJoin(reported, ", "), "] but declares [", absl::StrJoin(declared, ", "),
                 "]; make its ErrorName agree with its on_dev_data in "
                 "proto/spec/training/losses.cc");
}

Param Loss() {
  std::vector<Param> records;
  records.reserve(AllLosses().size());
  for (const LossDeclaration& declared : AllLosses()) records.push_back(declared.params);
  return Variant("loss", "What is minimised", std::move(records)).Default({{"type", "ctc"}});
}

absl::Status CheckLoss(const Json& params) {
  const LossDeclaration* loss = FindLoss(params["loss"]);
  if (loss == nullptr) return absl::OkStatus();
  if (params["labels"]["type"] == "alignments" && !loss->takes_alignments) {
    std::vector<std::string> suited;
    for (const LossDeclaration& other : AllLosses()) {
      if (other.takes_alignments) suited.push_back(other.params.name);
    }
    return Invalid("labels: alignments are for the loss `", absl::StrJoin(suited, "`, or `"), "`");
  }
  return loss->check == nullptr ? absl::OkStatus() : loss->check(params);
}

}  // namespace cairn::spec
