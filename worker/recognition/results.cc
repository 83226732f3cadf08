#include "worker/recognition/results.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/corpora/origin.h"

namespace cairn::recognition {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Found::TimedLine, start, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Found, index, hypothesis, nbest, recording, channel, ctm)

namespace {

std::string JsonLine(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// The search adds in single precision, so further digits mean nothing.
double Rounded(double score) { return std::round(score * 1e4) / 1e4; }

// sclite wants the words sorted by recording, channel and time.
std::string CtmOf(const std::vector<Found>& all) {
  std::vector<std::pair<const Found*, const Found::TimedLine*>> words;
  for (const Found& found : all) {
    for (const Found::TimedLine& word : found.ctm) words.emplace_back(&found, &word);
  }
  std::ranges::stable_sort(words, {}, [](const auto& it) {
    return std::tie(it.first->recording, it.first->channel, it.second->start);
  });
  std::string text;
  for (const auto& [found, word] : words) text += word->line;
  return text;
}

}  // namespace

void Heard::Append(Heard part, int64_t first_frame) {
  for (HeardWord& word : part.words) {
    word.start += static_cast<double>(first_frame);
    word.end += static_cast<double>(first_frame);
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

Found Found::Of(int64_t index, const formats::Utterance& utterance, double seconds_per_frame,
                const Heard& heard) {
  const formats::Origin origin = formats::NistOrigin(utterance);
  nlohmann::json texts = nlohmann::json::array();
  for (const HeardText& it : heard.texts) {
    texts.push_back({{"text", it.text},
                     {"score", Rounded(it.score)},
                     {"acoustic_score", Rounded(it.acoustic_score)}});
  }
  Found found{.index = index,
              .hypothesis = JsonLine({{"id", utterance.id}, {"text", heard.texts[0].text}}),
              .nbest = JsonLine({{"id", utterance.id}, {"nbest", texts}}),
              .recording = origin.recording,
              .channel = origin.channel};
  for (const HeardWord& word : heard.words) {
    const double start = origin.start + word.start * seconds_per_frame;
    found.ctm.push_back(
        {start,
         absl::StrFormat("%s %s %.3f %.3f %s %.4f\n", found.recording, found.channel, start,
                         (word.end - word.start) * seconds_per_frame, word.text, word.confidence)});
  }
  return found;
}

absl::Status WriteResults(std::vector<Found> found, bool is_shard) {
  std::ranges::sort(found, {}, &Found::index);
  std::string hypotheses, nbest, all;
  for (const Found& it : found) {
    hypotheses += it.hypothesis;
    nbest += it.nbest;
    if (is_shard) all += JsonLine(it);
  }
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("hypotheses.jsonl", hypotheses));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("hypotheses.ctm", CtmOf(found)));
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
