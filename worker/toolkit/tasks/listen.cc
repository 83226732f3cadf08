#include "worker/toolkit/tasks/listen.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/status.h"
#include "storage/formats/binary/bytes.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "worker/toolkit/data/audio/audio.h"
#include "worker/toolkit/data/audio/wav.h"

namespace cairn::tasks {
namespace {

absl::StatusOr<std::string> WavOf(const fs::path& corpus, std::string_view id) {
  constexpr double kMostSamples = 1 << 28;
  CAIRN_ASSIGN_OR_RETURN(const auto utterances, formats::ReadUtterances(corpus));
  const auto utterance = std::ranges::find(utterances, id, &formats::Utterance::id);
  if (utterance == utterances.end() || utterance->audio.empty())
    return Invalid("the reference names no audio for '", id, "'");
  data::AudioReader reader;
  CAIRN_ASSIGN_OR_RETURN(const auto measured, reader.Measure(*utterance));
  const int rate = measured.place.sample_rate;
  if (measured.seconds * rate > kMostSamples) return Invalid("'", id, "' is too long to play");
  CAIRN_ASSIGN_OR_RETURN(const std::span<const float> samples, reader.Samples(*utterance, rate));

  std::string wav = data::WavHeader({rate, 1, std::ssize(samples)}, sizeof(int16_t));
  for (const float sample : samples)
    formats::AppendNumber<int16_t>(std::clamp(std::lround(sample * 32768), -32768L, 32767L), wav);
  return wav;
}

}  // namespace

int PrintWav(const char* corpus, const char* id) {
  const absl::StatusOr<std::string> wav = WavOf(corpus, id);
  const std::string_view text = wav.ok() ? *wav : wav.status().message();
  const size_t written = std::fwrite(text.data(), 1, text.size(), wav.ok() ? stdout : stderr);
  return wav.ok() && written == text.size() ? 0 : 1;
}

}  // namespace cairn::tasks
