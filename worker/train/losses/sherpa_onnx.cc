#include "worker/train/losses/sherpa_onnx.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "worker/graph/builder.h"

namespace cairn::train {
namespace {

constexpr std::string_view kSpaceMark = "▁";

absl::Status CheckSherpaReads(const std::vector<std::string>& tokens) {
  // It takes tokens for byte-level BPE, and decodes them as such, if this is their highest byte.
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

}  // namespace

std::vector<std::string> TokensOf(const Description& description) {
  std::vector<std::string> tokens = description.vocabulary.AsPieces();
  tokens.erase(tokens.begin() + description.blank());
  tokens.insert(tokens.begin(), "<blk>");
  return tokens;
}

absl::StatusOr<Json> SherpaArguments(const Description& description) {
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

graph::Program SherpaEncoder(graph::Program encoder, int64_t labels_per_frame) {
  using graph::Value;
  graph::Builder b(graph::Form::kPortable);
  graph::Graph& whole = b.graph() = std::move(encoder.graph);
  const std::vector<graph::Node> inner = std::exchange(whole.nodes, {});
  // Our models count on zeros as padding.
  const Value cleared = std::exchange(whole.inputs[0], whole.NewValue());
  const Value frames = whole.inputs[0], lengths = whole.inputs[1];
  const Value padding = b.Call("aten::unsqueeze", {b.PaddingMask(lengths, b.Size(frames, 1)), 2});
  whole.nodes.push_back({"aten::masked_fill.Scalar", {frames, padding, 0}, {cleared}});
  whole.nodes.insert(whole.nodes.end(), inner.begin(), inner.end());
  const Value copies = b.Call("aten::repeat", {b.Call("aten::unsqueeze", {whole.outputs[0], 2}),
                                               graph::List{1, 1, labels_per_frame, 1}});
  whole.outputs = {b.Call("aten::flatten.using_ints", {copies, 1, 2}),
                   b.Call("aten::mul.Scalar", {whole.outputs[1], labels_per_frame})};
  whole.infos.resize(whole.value_count);
  whole.infos[frames.id] = whole.infos[cleared.id];
  whole.infos[cleared.id].name += "_cleared";
  encoder.graph = std::move(whole);
  return encoder;
}

}  // namespace cairn::train
