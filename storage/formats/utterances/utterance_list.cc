#include "storage/formats/utterances/utterance_list.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace cairn::formats {
namespace {

// SpeechBrain starts its paths with "{data_root}/" or "$data_root/", or with another such name.
std::string_view WithoutPlaceholder(std::string_view path) {
  const size_t slash = path.find('/');
  if (slash == std::string_view::npos) return path;
  const bool has_one = path[0] == '$' || (path[0] == '{' && path[slash - 1] == '}');
  return has_one ? path.substr(std::min(path.find_first_not_of('/', slash), path.size())) : path;
}

}  // namespace

absl::Status UtteranceList::Add(Utterance utterance, std::string place) {
  const auto [first, is_new] = places.emplace(utterance.id, std::move(place));
  if (!is_new) {
    return Invalid("the id '", utterance.id, "' is also that of ", first->second,
                   "; give each utterance a name of its own");
  }
  utterances.push_back(std::move(utterance));
  return absl::OkStatus();
}

absl::Status UtteranceList::CheckRefusals() const {
  for (const Utterance& utterance : utterances) {
    if (const auto found = refusals.find(utterance.id); found != refusals.end())
      return found->second;
  }
  return absl::OkStatus();
}

std::string PlaceIn(const fs::path& file, int64_t line) {
  return absl::StrCat(file.native(), ":", line);
}

fs::path UnpackedName(const fs::path& file) {
  return absl::EqualsIgnoreCase(file.extension().native(), ".gz") ? file.stem() : file.filename();
}

AudioFileKind KindOfAudioFile(std::string_view name) {
  const std::string ending =
      absl::StrCat(absl::AsciiStrToLower(fs::path(name).extension().native()), " ");
  if (ending.size() < 3) return AudioFileKind::kNone;
  if (absl::StrContains(".wav .flac .ogg .opus .mp3 .sph .aif .aiff ", ending))
    return AudioFileKind::kUsual;
  constexpr std::string_view kOthers =
      ".aifc .au .caf .mp2 .nist .oga .rf64 .snd .voc .w64 .wave .wv1 .wv2 "
      ".aac .amr .ape .m4a .m4b .mka .mp4 .shn .spx .webm .wma .wv ";
  return absl::StrContains(kOthers, ending) ? AudioFileKind::kOther : AudioFileKind::kNone;
}

AudioLocator::AudioLocator(const fs::path& folder, std::vector<fs::path> first)
    : bases_(std::move(first)) {
  bases_.push_back(folder);
  while (bases_.back().has_relative_path()) bases_.push_back(bases_.back().parent_path());
}

fs::path AudioLocator::Locate(std::string_view listed) {
  // A list that is read for its transcripts alone may have no audio anywhere.
  constexpr int kMostMisses = 100;
  const auto exists = [](const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
  };
  std::string name(listed);
  if (name.find_first_of("\\${") != std::string::npos && !exists(bases_[0] / name))
    name = std::string(WithoutPlaceholder(absl::StrReplaceAll(name, {{"\\", "/"}})));
  if (bases_.size() > 1 && !name.starts_with('/')) {
    const auto found =
        std::ranges::find_if(bases_, [&](const fs::path& base) { return exists(base / name); });
    if (found != bases_.end()) {
      bases_ = {*found};
    } else if (++misses_ == kMostMisses) {
      bases_.resize(1);
    }
  }
  return bases_[0] / name;
}

}  // namespace cairn::formats
