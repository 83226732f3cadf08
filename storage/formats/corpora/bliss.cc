#include "storage/formats/corpora/bliss.h"

#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/text/xml_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::formats {
namespace {

class BlissReader : public XmlVisitor {
 public:
  absl::StatusOr<UtteranceList> Read(const fs::path& path) && {
    CAIRN_RETURN_IF_ERROR(ReadPart(path));
    // An stm file names a recording without its corpus, as long as that is enough.
    for (size_t i = 0; i < list_.utterances.size(); ++i) {
      const auto& [name, full_name] = recordings_[recording_of_[i]];
      list_.utterances[i].origin.recording = audio_by_name_[name].size() > 1 ? full_name : name;
    }
    return std::move(list_);
  }

  absl::Status Open(const XmlTag& tag) override {
    if (inner_depth_ > 0) {
      ++inner_depth_;
      return absl::OkStatus();
    }
    if (sections_.size() == files_.back().first_section) return OpenCorpus(tag);
    if (sections_.size() > kMaxDepth)
      return Invalid("subcorpora and includes are nested past the limit of ", kMaxDepth);
    const std::string_view name = tag.name;
    const Level level = sections_.back().level;
    if (level == Level::kCorpus && name == "subcorpus") return OpenSection(tag, Level::kCorpus);
    if (level == Level::kCorpus && name == "recording") return OpenRecording(tag);
    if (level == Level::kRecording && name == "segment") return OpenSegment(tag);
    if (level == Level::kCorpus && name == "include") return Include(tag);
    inner_depth_ = 1;
    if (name == "speaker") {
      CAIRN_ASSIGN_OR_RETURN(sections_.back().speaker, Required(tag, "name"));
      return absl::OkStatus();
    }
    if (level == Level::kSegment && name == "orth") {
      if (list_.utterances.back().text) return Invalid("the segment has a second <orth>");
      orth_.emplace();
      return absl::OkStatus();
    }
    // A misspelt element would take its segments or its text with it.
    for (const char* known :
         {"speaker-description", "condition-description", "condition", "left-context-orth",
          "right-context-orth", "description", "comment"}) {
      if (name == known) return absl::OkStatus();
    }
    return Invalid("<", name, "> cannot stand here; a <corpus> holds <subcorpus>, <include> and ",
                   "<recording>, which holds <segment>, which holds <orth>");
  }

  absl::Status Close(std::string_view) override {
    if (inner_depth_ > 0) {
      if (--inner_depth_ == 0 && orth_)
        list_.utterances.back().text = CollapseSpaces(*std::exchange(orth_, std::nullopt));
      return absl::OkStatus();
    }
    const Section& section = sections_.back();
    for (size_t i = section.first_utterance; i < list_.utterances.size(); ++i) {
      std::string& speaker = list_.utterances[i].speaker;
      if (speaker.empty()) speaker = section.speaker;
    }
    sections_.pop_back();
    return absl::OkStatus();
  }

  void Text(std::string_view part) override {
    if (orth_) *orth_ += part;
  }

 private:
  static constexpr size_t kMaxDepth = 64;
  static constexpr size_t kMaxNameBytes = 4096;

  enum class Level { kCorpus, kRecording, kSegment };

  struct Section {
    Level level;
    std::string full_name;
    size_t first_utterance;
    std::string speaker;  // For those inside that name none.
  };

  struct File {
    fs::path path;
    AudioLocator locator;
    size_t first_section;
  };

  static absl::StatusOr<std::string> Required(const XmlTag& tag, std::string_view attribute) {
    const std::string_view value = tag.Find(attribute).value_or("");
    if (value.empty()) return Invalid("<", tag.name, "> needs the attribute `", attribute, "`");
    if (value.size() > kMaxNameBytes)
      return Invalid("`", attribute, "` is past the limit of ", kMaxNameBytes, " bytes");
    return std::string(value);
  }

  // Nothing for an end that is the recording's.
  static absl::StatusOr<std::optional<double>> Seconds(const XmlTag& tag, std::string_view name) {
    if (!tag.Find(name)) return std::nullopt;
    const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(*tag.Find(name)));
    if (name == "end" && (text == "inf" || text == "infinity")) return std::nullopt;
    const std::optional<double> seconds = ParseFloat(text);
    if (seconds >= 0 && seconds <= 1e9) return seconds;
    return Invalid("`", name, "` is '", text, "'; give it in seconds, as in 1.25");
  }

  absl::Status ReadPart(const fs::path& path) {
    std::error_code ignored;
    if (!seen_.insert(fs::weakly_canonical(path, ignored)).second)
      return Invalid(path.native(), " is included a second time; remove this <include>");
    std::vector<fs::path> first = {path.parent_path()};
    if (!files_.empty()) first.push_back(files_[0].path.parent_path());
    files_.push_back({path, AudioLocator(path.parent_path(), first), sections_.size()});
    CAIRN_RETURN_IF_ERROR(ReadXmlFile(path, *this));
    files_.pop_back();
    return absl::OkStatus();
  }

  absl::Status Include(const XmlTag& tag) {
    CAIRN_ASSIGN_OR_RETURN(const std::string name, Required(tag, "file"));
    const fs::path path = files_.back().path.parent_path() / name;
    if (std::error_code ignored; !fs::is_regular_file(path, ignored))
      return Invalid("there is no file ", path.native(), " to include");
    list_.parts.push_back(path);
    list_.parts_have_text = true;
    CAIRN_RETURN_IF_ERROR(ReadPart(path));
    inner_depth_ = 1;
    return absl::OkStatus();
  }

  // An included corpus goes by the name of the one that includes it.
  absl::Status OpenCorpus(const XmlTag& tag) {
    if (tag.name != "corpus")
      return Invalid("this is a <", tag.name, ">, and a Bliss corpus starts with <corpus>");
    if (sections_.empty()) return OpenSection(tag, Level::kCorpus);
    sections_.push_back({Level::kCorpus, sections_.back().full_name, list_.utterances.size()});
    return absl::OkStatus();
  }

  absl::Status OpenSection(const XmlTag& tag, Level level) {
    // A segment without a name has its number within the recording.
    std::string name = absl::StrCat(segments_ + 1);
    if (level != Level::kSegment || tag.Find("name")) {
      CAIRN_ASSIGN_OR_RETURN(name, Required(tag, "name"));
    }
    if (!sections_.empty()) name = absl::StrCat(sections_.back().full_name, "/", name);
    if (name.size() > kMaxNameBytes)
      return Invalid("the full name is past the limit of ", kMaxNameBytes, " bytes");
    sections_.push_back({level, std::move(name), list_.utterances.size()});
    return absl::OkStatus();
  }

  absl::Status OpenRecording(const XmlTag& tag) {
    CAIRN_RETURN_IF_ERROR(OpenSection(tag, Level::kRecording));
    CAIRN_ASSIGN_OR_RETURN(const std::string audio, Required(tag, "audio"));
    audio_ = files_.back().locator.Locate(audio);
    segments_ = 0;
    recordings_.emplace_back(*tag.Find("name"), sections_.back().full_name);
    audio_by_name_[recordings_.back().first].insert(audio_.native());
    return absl::OkStatus();
  }

  absl::Status OpenSegment(const XmlTag& tag) {
    CAIRN_RETURN_IF_ERROR(OpenSection(tag, Level::kSegment));
    ++segments_;
    CAIRN_ASSIGN_OR_RETURN(const std::optional<double> start, Seconds(tag, "start"));
    CAIRN_ASSIGN_OR_RETURN(const std::optional<double> end, Seconds(tag, "end"));
    // As in RASR, a segment that names no track has the first.
    const std::string_view track = tag.Find("track").value_or("0");
    const int64_t channel = ParseInteger(track).value_or(-1);
    if (channel < 0 || channel > 65535)
      return Invalid("`track` is '", track, "'; tracks count from 0");
    Utterance utterance{.id = sections_.back().full_name, .audio = audio_};
    utterance.excerpt.start = {.seconds = start.value_or(0)};
    if (end) utterance.excerpt.end = {.seconds = *end};
    utterance.excerpt.channels = {static_cast<int>(channel)};
    utterance.origin = {.channel = NistChannel(utterance.excerpt.channels),
                        .start = start.value_or(0)};
    std::string place = PlaceIn(files_.back().path, tag.line);
    if (end && *end <= start.value_or(0)) {
      list_.refusals[utterance.id] =
          Invalid(place, ": '", utterance.id, "' does not end after its start; mend its times, or ",
                  "drop it with `exclude`");
    }
    recording_of_.push_back(recordings_.size() - 1);
    return list_.Add(std::move(utterance), std::move(place));
  }

  UtteranceList list_;
  std::vector<File> files_;  // Each includes the next.
  std::set<fs::path> seen_;
  std::vector<Section> sections_;
  int64_t inner_depth_ = 0;  // Within an element that is no section.
  std::optional<std::string> orth_;
  fs::path audio_;  // These two are of the last recording.
  int64_t segments_ = 0;
  std::vector<std::pair<std::string, std::string>> recordings_;  // Their names and full names.
  std::vector<size_t> recording_of_;                             // For each utterance.
  std::map<std::string, std::set<std::string>> audio_by_name_;
};

}  // namespace

absl::StatusOr<UtteranceList> ReadBlissCorpus(const fs::path& file) {
  return BlissReader().Read(file);
}

}  // namespace cairn::formats
