#include "worker/toolkit/recognition/results.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/text/json_line.h"

namespace cairn::recognition {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CtmLine, recording, channel, start, rest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Found, index, hypothesis, nbest, has_times, ctm)

namespace {

// The search adds in single precision, so further digits mean nothing.
double Rounded(double score) { return std::round(score * 1e4) / 1e4; }

}  // namespace

void Heard::Append(Heard part, int64_t first_frame) {
  for (TimedWord& word : part.words) {
    word.first_frame += first_frame;
    word.last_frame += first_frame;
    words.push_back(std::move(word));
  }
  if (texts.empty()) {
    texts = std::move(part.texts);
    return;
  }
  texts.resize(1);
  const HeardText& more = part.texts[0];
  absl::StrAppend(&texts[0].text, texts[0].text.empty() || more.text.empty() ? "" : " ", more.text);
  texts[0].score += more.score;
  texts[0].acoustic_score += more.acoustic_score;
}

Found Found::Of(int64_t index, const formats::Utterance& utterance,
                std::optional<double> frame_seconds, const Heard& heard) {
  nlohmann::json texts = nlohmann::json::array();
  for (const HeardText& it : heard.texts) {
    texts.push_back({{"text", it.text},
                     {"score", Rounded(it.score)},
                     {"acoustic_score", Rounded(it.acoustic_score)}});
  }
  Found found{
      .index = index,
      .hypothesis = formats::JsonLine({{"id", utterance.id}, {"text", heard.texts[0].text}}),
      .nbest = formats::JsonLine({{"id", utterance.id}, {"nbest", texts}}),
      .has_times = frame_seconds.has_value()};
  if (frame_seconds) AddCtmLines(utterance, heard.words, *frame_seconds, found.ctm);
  return found;
}

absl::Status WriteResults(std::vector<Found> found, bool is_shard) {
  std::ranges::sort(found, {}, &Found::index);
  std::string hypotheses, nbest, all;
  std::vector<CtmLine> ctm;
  for (Found& it : found) {
    hypotheses += it.hypothesis;
    nbest += it.nbest;
    if (is_shard) all += formats::JsonLine(it);
    std::ranges::move(it.ctm, std::back_inserter(ctm));
  }
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("hypotheses.jsonl", hypotheses));
  const bool has_times = std::ranges::all_of(found, &Found::has_times);
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(
      "hypotheses.ctm", has_times ? CtmText(std::move(ctm)) : kCtmWithoutTimes));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("nbest.jsonl", nbest));
  absl::PrintF("recognised %d utterances\n", found.size());
  return is_shard ? WriteFileAtomically("found.jsonl", all) : absl::OkStatus();
}

absl::Status Merge(std::span<const fs::path> shards) {
  std::vector<Found> all;
  for (const fs::path& path : shards) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    try {
      for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty()))
        all.push_back(nlohmann::json::parse(line).get<Found>());
    } catch (const nlohmann::json::exception& error) {
      return Invalid(path.native(), " is not what a shard has found: ", error.what());
    }
  }
  std::ranges::sort(all, {}, &Found::index);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (all[i].index != i)
      return Invalid("the shards must have each utterance once, and do not at number ", i);
  }
  return WriteResults(std::move(all), /*is_shard=*/false);
}

}  // namespace cairn::recognition
