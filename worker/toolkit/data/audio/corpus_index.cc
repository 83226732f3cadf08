#include "worker/toolkit/data/audio/corpus_index.h"

#include <fcntl.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "storage/files/digest.h"
#include "storage/files/random_hex.h"
#include "storage/formats/corpora/manifest.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "storage/formats/utterances/origin.h"
#include "worker/toolkit/data/prefetcher.h"

namespace cairn::data {

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by their argument's namespace.
void to_json(nlohmann::json& json, const AudioPlace::Part& part) {
  json = {part.offset,          part.size,           part.is_mpeg, part.first, part.count,
          part.landmark.number, part.landmark.offset};
}

void from_json(const nlohmann::json& json, AudioPlace::Part& part) {
  part = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4), {json.at(5), json.at(6)}};
}
// NOLINTEND(misc-use-internal-linkage)

namespace {

constexpr std::string_view kIndexName = "index.jsonl";
constexpr int kIndexFormat = 1;

// An index is used only if it starts with this, and so not after an edit of the corpus.
absl::StatusOr<std::string> FirstLineFor(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const std::string manifest, DigestFile(folder / formats::kManifestName));
  std::error_code ignored;
  const uintmax_t archive = fs::file_size(folder / kCorpusArchive, ignored);
  return nlohmann::json{{"format", kIndexFormat}, {"manifest", manifest}, {"audio_bytes", archive}}
             .dump() +
         "\n";
}

bool HasIndex(const fs::path& corpus) {
  if (std::error_code ignored; !fs::exists(corpus / kIndexName, ignored)) return false;
  const absl::StatusOr<std::string> line = FirstLineFor(corpus);
  return line.ok() && ReadRange(corpus / kIndexName, 0, line->size()) == line;
}

absl::StatusOr<IndexEntry> ParseEntry(std::string_view line) {
  try {
    const nlohmann::json json = nlohmann::json::parse(line);
    std::string audio;
    absl::CUnescape(json.at("audio").get<std::string>(), &audio);
    IndexEntry entry{
        {.id = json.at("id"), .audio = audio, .member = json.value("member", "")},
        {json.at("rate"), json.value("channels", std::vector<int>()), json.at("parts")}};
    if (json.contains("text")) entry.utterance.text = json["text"].get<std::string>();
    entry.utterance.speaker = json.value("speaker", "");
    entry.utterance.origin = formats::FindOrigin(json).value_or(formats::Origin());
    return entry;
  } catch (const nlohmann::json::exception& error) {
    return Invalid("the corpus's ", kIndexName, " is damaged: ", error.what());
  }
}

// Where a member's bytes lie as they are, its place becomes one in the archive itself.
absl::Status PointIntoArchives(std::span<IndexEntry> entries) {
  std::map<fs::path, std::map<std::string, int64_t>> archives;
  for (auto& [utterance, place] : entries) {
    if (utterance.member.empty()) continue;
    const auto [archive, is_new] = archives.try_emplace(utterance.audio);
    if (is_new) {
      CAIRN_ASSIGN_OR_RETURN(archive->second, formats::FindStoredEntries(utterance.audio));
    }
    if (const auto stored = archive->second.find(utterance.member);
        stored != archive->second.end()) {
      place.MoveBy(stored->second);
      utterance.member.clear();
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string IndexEntry::ToLine() const {
  nlohmann::json json = {
      {"id", utterance.id},
      {"audio", absl::CEscape(utterance.audio.native())},  // It may be any bytes.
      {"rate", place.sample_rate},
      {"parts", place.parts}};
  if (!utterance.member.empty()) json["member"] = utterance.member;
  if (!place.channels.empty()) json["channels"] = place.channels;
  if (utterance.text) json["text"] = *utterance.text;
  if (!utterance.speaker.empty()) json["speaker"] = utterance.speaker;
  formats::AddOrigin(utterance.origin, json);
  return json.dump() + "\n";
}

absl::Status WriteCorpusIndex(const fs::path& folder, std::span<const std::string> lines) {
  CAIRN_ASSIGN_OR_RETURN(const std::string first, FirstLineFor(folder));
  return WriteFileAtomically(folder / kIndexName, first + absl::StrJoin(lines, ""));
}

absl::StatusOr<std::unique_ptr<CorpusIndex>> CorpusIndex::Open(const fs::path& corpus,
                                                               int threads) {
  std::unique_ptr<CorpusIndex> index(new CorpusIndex);
  index->folder_ = corpus;
  CAIRN_RETURN_IF_ERROR(HasIndex(corpus) ? index->ReadRows(corpus / kIndexName)
                                         : index->Measure(corpus, threads));
  if (index->size() == 0) return Invalid(corpus.native(), " lists no utterance");
  return index;
}

absl::Status CorpusIndex::ReadRows(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(Descriptor file, OpenFile(path, O_RDONLY));
  lines_.emplace(std::move(file));
  std::ifstream lines(path);
  std::string line;
  std::getline(lines, line);
  int64_t offset = std::ssize(line) + 1;
  for (; std::getline(lines, line); offset += std::ssize(line) + 1) {
    CAIRN_ASSIGN_OR_RETURN(const IndexEntry entry, ParseEntry(line));
    if (entry.place.count() > INT32_MAX) return TooLong(entry.utterance.id);
    rows_.push_back({offset, static_cast<int32_t>(entry.place.count()), entry.place.sample_rate});
  }
  return offset == lines_->size() ? absl::OkStatus() : FileError(EIO, "read", path);
}

absl::Status CorpusIndex::Measure(const fs::path& corpus, int threads) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<formats::Utterance> utterances,
                         formats::ReadUtterances(corpus));
  absl::PrintF("measuring the %d utterances of %s, which a `corpus` job would do only once\n",
               utterances.size(), corpus.native());
  const std::vector<size_t> order = ReadingOrder(utterances);
  std::vector<IndexEntry> entries(utterances.size());
  Prefetcher<absl::Status> shares(threads, threads, [&](size_t share) {
    AudioReader reader;
    for (size_t i = share * order.size() / threads; i < (share + 1) * order.size() / threads; ++i) {
      formats::Utterance& utterance = utterances[order[i]];
      CAIRN_ASSIGN_OR_RETURN(AudioReader::Measured measured, reader.Measure(utterance));
      utterance.origin = formats::SettledOrigin(utterance, measured.segment);
      entries[order[i]] = {std::move(utterance), std::move(measured.place)};
    }
    return absl::OkStatus();
  });
  while (!shares.done()) CAIRN_RETURN_IF_ERROR(shares.Next());
  CAIRN_RETURN_IF_ERROR(PointIntoArchives(entries));

  std::string text = "{}\n";
  for (const IndexEntry& entry : entries) text += entry.ToLine();
  const fs::path path = absl::StrCat("index-", RandomHex(8), ".jsonl");
  absl::Status status = WriteFile(path, text);
  if (status.ok()) status = ReadRows(path);
  status.Update(RemoveAll(path));  // It stays open.
  return status;
}

absl::StatusOr<IndexEntry> CorpusIndex::Read(int64_t index) const {
  const int64_t start = rows_[index].offset;
  const int64_t end = index + 1 < size() ? rows_[index + 1].offset : lines_->size();
  return ParseEntry(lines_->Read(start, end - start));
}

absl::StatusOr<AudioBytes> CorpusIndex::BytesOf(const formats::Utterance& utterance) const {
  const std::scoped_lock lock(mutex_);
  if (!utterance.member.empty()) {
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, unpacker_.EncodedBytes(utterance));
    return AudioBytes(std::move(bytes));
  }
  if (open_path_.native() != utterance.audio.native()) {
    CAIRN_ASSIGN_OR_RETURN(Descriptor file, OpenFile(folder_ / utterance.audio, O_RDONLY));
    open_file_.emplace(std::move(file));
    open_path_ = utterance.audio;
  }
  return *open_file_;
}

absl::StatusOr<std::vector<float>> CorpusIndex::ReadSamples(const IndexEntry& entry) const {
  CAIRN_ASSIGN_OR_RETURN(const AudioBytes bytes, BytesOf(entry.utterance));
  absl::StatusOr<std::vector<float>> samples = data::ReadSamples(bytes, entry.place);
  if (samples.ok()) return samples;
  formats::Utterance located = entry.utterance;
  located.audio = folder_ / located.audio;
  return Unreadable(located, samples.status());
}

absl::Status TooLong(std::string_view id) {
  return Invalid("'", id, "' has too many samples for one sequence; cut it with `start` and `end`");
}

}  // namespace cairn::data
