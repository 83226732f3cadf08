#include "worker/toolkit/train/export/sherpa_onnx.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "proto/params/export/onnx_export.h"
#include "worker/toolkit/train/export/sherpa_encoders.h"

namespace cairn::train {
namespace {

constexpr std::string_view kSpaceMark = "▁";

absl::Status CheckSherpaReads(const std::vector<std::string>& tokens) {
  // sherpa-onnx takes the tokens for byte-level BPE, and decodes them as such, if this is their
  // highest byte.
  constexpr uint8_t kHighestOfByteBpe = 0xc6;
  uint8_t highest = 0;
  for (const std::string& token : tokens) {
    if (token.empty() || std::ranges::any_of(token, absl::ascii_isspace))
      return Invalid("its token file cannot hold the label '", token, "'");
    for (const uint8_t byte : absl::StripPrefix(token, kSpaceMark))
      highest = std::max(highest, byte);
  }
  if (highest != kHighestOfByteBpe) return absl::OkStatus();
  return Invalid(
      "it would take these labels for byte-level BPE, since their last letter in Unicode lies "
      "between U+0180 and U+01BF; train on SentencePiece labels with a symbol beyond those");
}

std::vector<std::string> TokensOf(const Description& description) {
  std::vector<std::string> tokens = description.vocabulary.AsPieces();
  tokens.erase(tokens.begin() + description.blank());
  tokens.insert(tokens.begin(), "<blk>");
  return tokens;
}

}  // namespace

absl::Status WriteTokens(const Description& description) {
  const std::vector<std::string> tokens = TokensOf(description);
  std::string lines;
  // sherpa-onnx's CTC recogniser drops the first token that reads SIL. To protect a label of that
  // name, the file begins with a SIL whose number no output has.
  if (description.loss_layout().adds_output_layer && std::ranges::count(tokens, "SIL") > 0)
    absl::StrAppend(&lines, "SIL ", tokens.size(), "\n");
  for (int number = 0; const std::string& token : tokens)
    absl::StrAppend(&lines, token, " ", number++, "\n");
  return WriteFileAtomically("tokens.txt", lines);
}

absl::StatusOr<Json> SherpaArguments(const ExportInputs& inputs) {
  const Description& description = inputs.model.description();
  const std::string_view type = description.loss_layout().adds_output_layer ? "ctc" : "transducer";
  if (inputs.params.sherpa_onnx && NameOf(inputs.params.sherpa_onnx->type) != type) {
    return Invalid("this model's loss is `", description.loss_name(),
                   "`, which has other files than a ", type == "ctc" ? "transducer" : "CTC model",
                   "; write `sherpa_onnx: {type: ", type, "}`");
  }
  if (description.vocabulary.type() == "subword_nmt") {
    return Invalid(
        "it cannot join pieces that end in @@ into words; train on the pieces of a `subwords` job");
  }
  const Json& settings = description.input.settings;
  const bool is_log_mel = settings.is_object() && settings.contains("num_mels");
  const int64_t rate = settings.is_object() ? settings.value("sample_rate", 16000) : 16000;
  const Json wanted = {{"convention", "kaldi"}, {"window", 0.025},
                       {"hop", 0.01},           {"min_frequency", 20},
                       {"normalize", "none"},   {"max_frequency", rate / 2.0 - 400}};
  std::vector<std::string> changes;
  for (const auto& [name, value] : wanted.items()) {
    if (is_log_mel && settings.value(name, Json()) == value) continue;
    changes.push_back(absl::StrCat(
        name, ": ",
        value.is_string() ? value.get<std::string>() : absl::StrCat(value.get<double>())));
  }
  if (!changes.empty()) {
    return Invalid(
        "it computes Kaldi's filter bank by itself, and this model has learnt other features; "
        "train "
        "on `features`, or a log_mel `front_end`, with {",
        absl::StrJoin(changes, ", "), "}");
  }
  CAIRN_RETURN_IF_ERROR(CheckSherpaReads(TokensOf(description)));
  return Json{{"sample_rate", rate}, {"feature_dim", description.input.dim}};
}

absl::StatusOr<ExportedFunctions> ExportCtcForSherpa(const ExportInputs& inputs) {
  if (!inputs.params.sherpa_onnx) return ExportedFunctions();
  const absl::StatusOr<Json> arguments = SherpaArguments(inputs);
  CAIRN_RETURN_IF_ERROR(WithContext(arguments.status(), "sherpa_onnx"));
  CAIRN_RETURN_IF_ERROR(WriteTokens(inputs.model.description()));
  CAIRN_ASSIGN_OR_RETURN(Json report, WriteSherpaEncoders(inputs));
  absl::PrintF("give sherpa-onnx's from_zipformer_ctc encoder.onnx, tokens.txt and %s\n",
               arguments->dump());
  report["sherpa_onnx"] = *arguments;
  return ExportedFunctions{.report = std::move(report)};
}

}  // namespace cairn::train
