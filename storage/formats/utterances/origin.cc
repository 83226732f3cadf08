#include "storage/formats/utterances/origin.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "storage/formats/text/text_file.h"

namespace cairn::formats {

Origin NistOrigin(const Utterance& utterance) {
  const Origin& origin = utterance.origin;
  return {AsOneWord(origin.recording.empty() ? utterance.id : origin.recording),
          origin.channel.empty() ? "1" : AsOneWord(origin.channel), origin.start};
}

std::string AsOneWord(std::string_view text) { return absl::StrJoin(SplitWords(text), "_"); }

std::string NistChannel(const std::vector<int>& channels) {
  return channels.size() == 1 ? absl::StrCat(channels[0] + 1) : "";
}

Origin SettledOrigin(const Utterance& utterance, const Segment& segment) {
  Origin origin = utterance.origin;
  const double stated = utterance.excerpt.start.value_or(Excerpt::Time()).seconds;
  if (!origin.recording.empty() && origin.start == stated) origin.start = segment.start;
  return origin;
}

void AddOrigin(const Origin& origin, nlohmann::json& line) {
  if (origin.recording.empty()) return;
  line["origin"] = {
      {"recording", origin.recording}, {"channel", origin.channel}, {"start", origin.start}};
}

std::optional<Origin> FindOrigin(const nlohmann::json& line) {
  const auto field = line.find("origin");
  if (field == line.end() || field->size() != 3) return std::nullopt;
  try {
    return Origin{field->at("recording"), field->at("channel"), field->at("start")};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace cairn::formats
