// The `corpus` job. It copies the audio, so that its output stays whole when the input is moved or
// changed, and packs it into one archive, since clusters ration files more than bytes.
#include "proto/params/corpus.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/ogg_zip.h"
#include "storage/formats/text_file.h"
#include "worker/data/corpus_index.h"
#include "worker/job/progress_meter.h"
#include "worker/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using job::Json;

formats::AudioFileKind KindOf(const fs::path& path) {
  return formats::KindOfAudioFile(path.native());
}

// A recording in a rare format gives way to its converted copy. Without one it stays, and fails
// the job if it cannot be decoded.
void DropOriginals(std::vector<Utterance>& utterances) {
  std::set<std::string> converted;
  for (const Utterance& utterance : utterances) {
    if (KindOf(utterance.audio) == formats::AudioFileKind::kUsual) converted.insert(utterance.id);
  }
  std::erase_if(utterances, [&](const Utterance& utterance) {
    return KindOf(utterance.audio) == formats::AudioFileKind::kOther &&
           converted.contains(utterance.id);
  });
}

absl::StatusOr<std::vector<Utterance>> ScanFolder(const fs::path& folder) {
  std::vector<Utterance> utterances;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
      continue;
    }
    std::error_code ignored;
    if (KindOf(path) == formats::AudioFileKind::kNone || entry->is_directory(ignored)) continue;
    Utterance& utterance = utterances.emplace_back(
        Utterance{.id = ToValidUtf8(path.lexically_relative(folder).replace_extension().native()),
                  .audio = path});
    if (const fs::path beside = fs::path(path).replace_extension(".txt");
        fs::exists(beside, ignored)) {
      CAIRN_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(beside));
      utterance.text = formats::CollapseSpaces(text);
    }
  }
  if (error) return FileError(error.value(), "list", folder);
  DropOriginals(utterances);
  std::ranges::sort(utterances, {}, &Utterance::id);
  if (const auto twin = std::ranges::adjacent_find(utterances, {}, &Utterance::id);
      twin != utterances.end()) {
    return Invalid(twin[0].audio.native(), " and ", twin[1].audio.native(), " would both be '",
                   twin->id, "'; remove one, or list the files in a manifest");
  }
  if (utterances.empty()) return Invalid("there is no audio file in ", folder.native());
  return utterances;
}

// Null if the parameter is not given.
absl::StatusOr<std::unique_ptr<RE2>> Pattern(const char* name,
                                             const std::optional<std::string>& given) {
  if (!given) return nullptr;
  auto pattern = std::make_unique<RE2>(*given, RE2::Quiet);
  if (!pattern->ok()) return Invalid(name, " is not a regular expression: ", pattern->error());
  return pattern;
}

absl::Status Filter(const params::Corpus& params, std::vector<Utterance>& utterances) {
  if (utterances.empty()) return Invalid("the manifest lists no utterance");
  CAIRN_ASSIGN_OR_RETURN(const auto include, Pattern("include", params.include));
  CAIRN_ASSIGN_OR_RETURN(const auto exclude, Pattern("exclude", params.exclude));
  const std::string example = utterances[0].id;
  const size_t dropped = std::erase_if(utterances, [&](const Utterance& utterance) {
    return (include && !RE2::PartialMatch(utterance.id, *include)) ||
           (exclude && RE2::PartialMatch(utterance.id, *exclude));
  });
  if (!utterances.empty()) return absl::OkStatus();
  return Invalid("include and exclude leave none of the ", dropped,
                 " utterances, whose ids look like '", example, "'");
}

absl::Status Transcribe(const params::Corpus& params, std::vector<Utterance>& utterances) {
  CAIRN_ASSIGN_OR_RETURN(const auto text_from_id, Pattern("text_from_id", params.text_from_id));
  if (text_from_id && text_from_id->NumberOfCapturingGroups() == 0) {
    return Invalid("text_from_id needs a group in parentheses around the transcript");
  }
  const std::map<std::string, std::string>& replacements = params.replace_words;
  for (Utterance& utterance : utterances) {
    if (text_from_id &&
        !RE2::PartialMatch(utterance.id, *text_from_id, &utterance.text.emplace())) {
      return Invalid("text_from_id finds nothing in '", utterance.id,
                     "'; change it, or drop such utterances with `exclude`");
    }
    if (!utterance.text) continue;
    std::vector<std::string_view> words = formats::SplitWords(*utterance.text);
    for (std::string_view& word : words) {
      if (const auto found = replacements.find(std::string(word)); found != replacements.end()) {
        word = found->second;
      }
    }
    utterance.text = formats::CollapseSpaces(absl::StrJoin(words, " "));
  }
  return absl::OkStatus();
}

std::string ManifestLine(const Utterance& utterance, const formats::Segment& segment,
                         const std::string& member) {
  Json line = {{"id", utterance.id}, {"audio", data::kCorpusArchive}, {"zip_member", member}};
  if (segment.start > 0) line["start"] = segment.start;
  if (segment.end) line["end"] = *segment.end;
  if (segment.channels.size() == 1) line["channel"] = segment.channels[0];
  if (segment.channels.size() > 1) line["channel"] = segment.channels;
  if (utterance.text) line["text"] = *utterance.text;
  if (!utterance.speaker.empty()) line["speaker"] = utterance.speaker;
  return line.dump() + "\n";
}

// Returns the duration in seconds.
absl::StatusOr<double> Store(job::Job& job, const std::vector<Utterance>& utterances,
                             const fs::path& folder) {
  CAIRN_RETURN_IF_ERROR(MakeFolders(folder));
  CAIRN_ASSIGN_OR_RETURN(auto archive, formats::ZipWriter::Create(folder / data::kCorpusArchive));
  job::ProgressMeter meter(job, "utterance", 0, utterances.size(), "utterances/s");
  data::AudioReader reader;
  struct Member {
    std::string name;
    int64_t offset = 0;
  };
  std::map<std::pair<std::string, std::string>, Member> member_by_source;
  std::vector<std::string> lines(utterances.size()), index(utterances.size());
  double total = 0;
  int64_t done = 0;
  for (const size_t place : data::ReadingOrder(utterances)) {
    const Utterance& utterance = utterances[place];
    CAIRN_ASSIGN_OR_RETURN(data::AudioReader::Measured measured, reader.Measure(utterance));
    total += measured.seconds;
    auto& [member, offset] = member_by_source[{utterance.audio, utterance.member}];
    if (member.empty()) {
      const fs::path name = utterance.member.empty() ? utterance.audio : fs::path(utterance.member);
      member = absl::StrFormat("%06d%s", member_by_source.size(),
                               ToValidUtf8(name.extension().native()));
      CAIRN_ASSIGN_OR_RETURN(const std::string bytes, reader.EncodedBytes(utterance));
      CAIRN_RETURN_IF_ERROR(archive.Add(member, bytes));
      offset = archive.size() - std::ssize(bytes);
    }
    lines[place] = ManifestLine(utterance, measured.segment, member);
    measured.place.MoveBy(offset);
    const Utterance stored{
        .id = utterance.id, .audio = data::kCorpusArchive, .text = utterance.text};
    index[place] = data::IndexEntry(stored, measured.place).ToLine();
    CAIRN_RETURN_IF_ERROR(meter.Advance(++done, 1));
  }
  CAIRN_RETURN_IF_ERROR(archive.Commit());
  CAIRN_RETURN_IF_ERROR(
      WriteFileAtomically(folder / formats::kManifestName, absl::StrJoin(lines, "")));
  CAIRN_RETURN_IF_ERROR(data::WriteCorpusIndex(folder, index));
  total = std::round(total * 1000) / 1000;
  const Json description = {
      {"format", formats::kCorpusFormat}, {"utterances", done}, {"seconds", total}};
  CAIRN_RETURN_IF_ERROR(
      WriteFileAtomically(folder / formats::kCorpusDescription, description.dump(2) + "\n"));
  return total;
}

}  // namespace

absl::Status RunCorpus(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Corpus>());
  CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances,
                         params.folder ? ScanFolder(*params.folder)
                                       : formats::ReadUtterances(params.manifest.value()));
  CAIRN_RETURN_IF_ERROR(Filter(params, utterances));
  CAIRN_RETURN_IF_ERROR(Transcribe(params, utterances));
  CAIRN_ASSIGN_OR_RETURN(const double seconds, Store(job, utterances, "corpus"));
  absl::PrintF(
      "%d utterances, %d of them with a transcript; %.1f s of audio\n", utterances.size(),
      std::ranges::count_if(utterances, [](const Utterance& u) { return u.text.has_value(); }),
      seconds);
  CAIRN_RETURN_IF_ERROR(job.ReportValue("utterances", utterances.size()));
  return job.ReportValue("seconds", seconds);
}

}  // namespace cairn::tasks
