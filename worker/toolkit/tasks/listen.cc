// The audio of one utterance, for the dashboard. A process of its own decodes it, so that `cairn`
// loads no audio library and a damaged recording cannot end the server.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/status.h"
#include "storage/formats/ogg_zip.h"
#include "worker/toolkit/data/audio.h"
#include "worker/toolkit/tasks/tasks.h"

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

  std::string wav = "RIFF";
  const auto put = [&](uint64_t number, int bytes) {
    for (int i = 0; i < bytes; ++i) wav += static_cast<char>(number >> 8 * i);
  };
  put(36 + 2 * samples.size(), 4);
  wav += "WAVEfmt ";
  // The header's size, PCM, one channel, samples and bytes a second, and a sample's bytes and bits.
  const std::pair<int, int> header[] = {{16, 4},       {1, 2}, {1, 2}, {rate, 4},
                                        {2 * rate, 4}, {2, 2}, {16, 2}};
  for (const auto& [number, bytes] : header) put(number, bytes);
  wav += "data";
  put(2 * samples.size(), 4);
  for (const float sample : samples)
    put(std::clamp(std::lround(sample * 32768), -32768L, 32767L), 2);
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
