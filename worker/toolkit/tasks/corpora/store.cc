#include "worker/toolkit/tasks/corpora/store.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/corpora/manifest.h"
#include "storage/formats/utterances/origin.h"
#include "worker/toolkit/data/audio/corpus_index.h"
#include "worker/toolkit/job/progress_meter.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using job::Json;

std::string ManifestLine(const Utterance& utterance, const formats::Segment& segment,
                         const std::string& member, const formats::Origin& origin) {
  Json line = {{"id", utterance.id}, {"audio", data::kCorpusArchive}, {"zip_member", member}};
  if (segment.start > 0) line["start"] = segment.start;
  if (segment.end) line["end"] = *segment.end;
  if (segment.channels.size() == 1) line["channel"] = segment.channels[0];
  if (segment.channels.size() > 1) line["channel"] = segment.channels;
  if (utterance.text) line["text"] = *utterance.text;
  if (!utterance.speaker.empty()) line["speaker"] = utterance.speaker;
  formats::AddOrigin(origin, line);
  return line.dump() + "\n";
}

// The bins have a round width that suits all but the longest hundredth, which the last one takes.
Json HistogramOfLengths(std::vector<double> lengths) {
  constexpr int kMostBins = 12;
  std::ranges::sort(lengths);
  const double usual = lengths[lengths.size() - 1 - lengths.size() / 100];
  int64_t width_ms = 10;
  for (int i = 0; kMostBins * width_ms <= 1000 * usual; ++i)
    width_ms = i % 3 == 1 ? width_ms / 2 * 5 : width_ms * 2;
  const auto bin_of = [&](double seconds) {
    return std::llround(std::min(seconds, usual) * 1e6) / (1000 * width_ms);
  };
  const int64_t first = bin_of(lengths.front());
  std::vector<int64_t> counts(bin_of(usual) - first + 1);
  for (const double seconds : lengths) ++counts[bin_of(seconds) - first];
  std::vector<double> edges(counts.size() + 1);
  for (int64_t i = 0; i < std::ssize(edges); ++i)
    edges[i] = static_cast<double>((first + i) * width_ms) / 1000;
  edges.back() = std::max(edges.back(), std::ceil(lengths.back() * 100) / 100);
  return {{"edges", edges}, {"counts", counts}, {"unit", "s"}};
}

}  // namespace

absl::StatusOr<CorpusSummary> StoreCorpus(job::Job& job, const std::vector<Utterance>& utterances,
                                          const fs::path& folder, size_t done, size_t total) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  CAIRN_ASSIGN_OR_RETURN(auto archive, formats::ZipWriter::Create(folder / data::kCorpusArchive));
  job::ProgressMeter meter(job, "utterance", done, total, "utterances/s");
  data::AudioReader reader;
  struct Member {
    std::string name;
    int64_t offset = 0;
  };
  std::map<std::pair<std::string, std::string>, Member> member_by_source;
  std::vector<std::string> lines(utterances.size()), index(utterances.size());
  CorpusSummary summary{.utterances = utterances.size()};
  std::vector<double> lengths;
  std::set<std::string_view> speakers;
  for (const size_t place : data::ReadingOrder(utterances)) {
    const Utterance& utterance = utterances[place];
    CAIRN_ASSIGN_OR_RETURN(data::AudioReader::Measured measured, reader.Measure(utterance));
    lengths.push_back(measured.seconds);
    summary.seconds += measured.seconds;
    summary.transcribed += utterance.text.has_value();
    if (!utterance.speaker.empty()) speakers.insert(utterance.speaker);
    auto& [member, offset] = member_by_source[{utterance.audio, utterance.member}];
    if (member.empty()) {
      const fs::path name = utterance.member.empty() ? utterance.audio : fs::path(utterance.member);
      member = absl::StrFormat("%06d%s", member_by_source.size(),
                               ToValidUtf8(name.extension().native()));
      CAIRN_ASSIGN_OR_RETURN(const std::string bytes, reader.EncodedBytes(utterance));
      CAIRN_RETURN_IF_ERROR(archive.Add(member, bytes));
      offset = archive.size() - std::ssize(bytes);
    }
    const formats::Origin origin = formats::SettledOrigin(utterance, measured.segment);
    lines[place] = ManifestLine(utterance, measured.segment, member, origin);
    measured.place.MoveBy(offset);
    const Utterance stored{.id = utterance.id,
                           .audio = data::kCorpusArchive,
                           .text = utterance.text,
                           .speaker = utterance.speaker,
                           .origin = origin};
    index[place] = data::IndexEntry(stored, measured.place).ToLine();
    CAIRN_RETURN_IF_ERROR(meter.Advance(++done, 1));
  }
  CAIRN_RETURN_IF_ERROR(archive.Commit());
  CAIRN_RETURN_IF_ERROR(
      WriteFileAtomically(folder / formats::kManifestName, absl::StrJoin(lines, "")));
  CAIRN_RETURN_IF_ERROR(data::WriteCorpusIndex(folder, index));
  summary.seconds = std::round(summary.seconds * 1000) / 1000;
  summary.speakers = speakers.size();
  summary.lengths = HistogramOfLengths(std::move(lengths));
  const Json description = {{"format", formats::kCorpusFormat},
                            {"utterances", summary.utterances},
                            {"seconds", summary.seconds}};
  CAIRN_RETURN_IF_ERROR(
      WriteFileAtomically(folder / formats::kCorpusDescription, description.dump(2) + "\n"));
  return summary;
}

}  // namespace cairn::tasks
