#include "worker/toolkit/recognition/ctm.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::recognition {

void AddCtmLines(const formats::Utterance& utterance, std::span<const TimedWord> words,
                 double frame_seconds, std::vector<CtmLine>& lines) {
  const formats::Origin origin = formats::NistOrigin(utterance);
  for (const auto& [text, first, last, confidence] : words) {
    const std::vector<std::string_view> parts = formats::SplitWords(text);
    const double duration = frame_seconds * (last + 1 - first) / parts.size();
    for (size_t i = 0; i < parts.size(); ++i) {
      lines.push_back({origin.recording, origin.channel,
                       origin.start + frame_seconds * first + duration * i,
                       absl::StrFormat("%.3f %s", duration, parts[i])});
      if (confidence) absl::StrAppendFormat(&lines.back().rest, " %.4f", *confidence);
    }
  }
}

std::string CtmText(std::vector<CtmLine> lines) {
  std::ranges::stable_sort(
      lines, {}, [](const CtmLine& it) { return std::tie(it.recording, it.channel, it.start); });
  std::string text;
  for (const auto& [recording, channel, start, rest] : lines)
    absl::StrAppendFormat(&text, "%s %s %.3f %s\n", recording, channel, start, rest);
  return text;
}

}  // namespace cairn::recognition
