#include "server/service/store/path_tracer.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "server/service/store/attempt_names.h"
#include "storage/formats/corpora/manifest.h"

namespace cairn::server {
namespace {

constexpr size_t kIdDigits = 64;

bool IsJobId(std::string_view name) {
  return name.size() == kIdDigits && std::ranges::all_of(name, absl::ascii_isxdigit);
}

bool IsAttemptFolder(const fs::path& path) {
  return SplitAttempt(path.filename().native()).first != 0 &&
         IsJobId(path.parent_path().filename().native());
}

bool IsBelow(const fs::path& path, const fs::path& folder) {
  return path == folder || path.native().starts_with(folder.native() + "/");
}

bool HasListEnding(const fs::path& file) {
  constexpr std::array<std::string_view, 7> kEndings = {".jsonl", ".csv",  ".tsv", ".scp",
                                                        ".lst",   ".list", ".xml"};
  return std::ranges::count(kEndings, absl::AsciiStrToLower(file.extension().native())) > 0;
}

}  // namespace

PathTracer::PathTracer(const Workspace& workspace) {
  store_ = Resolve(workspace.store());
  results_ = Resolve(workspace.results());
}

// Like realpath, but it notes every step, since a link is needed as much as its target.
fs::path PathTracer::Resolve(const fs::path& path, int links_followed) {
  constexpr int kMostLinks = 40;  // Linux's limit, which also ends a cycle.
  if (!path.has_relative_path()) return path;
  const fs::path given_folder = path.parent_path();
  auto known = real_folders_.find(given_folder.native());
  if (known == real_folders_.end()) {
    fs::path real = Resolve(given_folder, links_followed);
    known = real_folders_.try_emplace(given_folder.native(), std::move(real)).first;
  }
  fs::path folder = known->second;
  const fs::path name = path.filename();
  if (name.empty() || name == ".") return folder;
  if (name == "..") return folder.parent_path();
  fs::path real = folder / name;
  Note(real);
  std::error_code not_a_link;
  const fs::path target = fs::read_symlink(real, not_a_link);
  if (not_a_link || links_followed == kMostLinks) return real;
  return Resolve(folder / target, links_followed + 1);
}

void PathTracer::Note(const fs::path& path) {
  const fs::path folder = path.parent_path();
  const fs::path outer = folder.parent_path();
  if (IsAttemptFolder(path)) {
    found_.attempts.insert(AttemptPaths::JobFolder(folder.filename().native()) / path.filename());
  } else if (outer == results_) {
    found_.results.insert(folder.filename() / path.filename());
  } else if (folder.filename() == "models" && IsAttemptFolder(outer)) {
    const std::vector<std::string> parts = absl::StrSplit(path.filename().native(), '.');
    const std::optional<int64_t> epoch = parts.size() > 2 ? ParseInteger(parts[1]) : std::nullopt;
    if (epoch) found_.epochs.emplace(outer.parent_path().filename(), *epoch);
  }
}

bool PathTracer::IsInWorkspace(const fs::path& real) const {
  return IsBelow(real, store_) || IsBelow(real, results_);
}

void PathTracer::Trace(const fs::path& path, Reach reach) {
  const fs::path real = Resolve(path);
  if (reach == Reach::kWorkspace && !IsInWorkspace(real)) return;
  if (!visited_.emplace(real.native(), reach).second) return;
  std::error_code error;
  if (fs::is_regular_file(real, error)) SearchFile(real, reach);
  if (!fs::is_directory(real, error)) return;
  for (fs::directory_iterator entry(real, error), end; !error && entry != end;
       entry.increment(error)) {
    if (HasListEnding(entry->path())) SearchFile(entry->path(), reach);
  }
  if (reach == Reach::kLists && fs::exists(real / "wav.scp", error)) TraceManifest(real);
  Walk(real, reach);
}

// It reads folders alone, and no file's metadata, as a corpus may have millions.
void PathTracer::Walk(const fs::path& real, Reach reach) {
  const bool in_workspace = IsInWorkspace(real);
  for (std::vector<fs::path> pending = {real}; !pending.empty();) {
    const fs::path folder = std::move(pending.back());
    pending.pop_back();
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      std::error_code ignored;
      const bool is_link = entry->is_symlink(ignored);
      const bool is_folder = entry->is_directory(ignored);
      // A workspace is no part of the content of a folder that has it.
      if (is_folder && entry->path().filename() == ".cairn") continue;
      if (in_workspace || is_folder) Note(entry->path());
      if (!is_link && !is_folder) continue;
      fs::path next = is_link ? Resolve(entry->path()) : entry->path();
      // A link to a folder above itself is not followed, since that would go round in a circle.
      if (!is_folder || IsBelow(folder, next)) continue;
      if (reach == Reach::kWorkspace && !IsInWorkspace(next)) continue;
      if (!is_link) {
        pending.push_back(std::move(next));
      } else {
        Trace(next, reach);
      }
    }
  }
}

void PathTracer::SearchFile(const fs::path& real, Reach reach) {
  constexpr int64_t kBlockBytes = 1 << 20;
  constexpr int64_t kOverlapBytes = 1 << 12;  // So that each path is whole in some block.
  const int64_t most_bytes = reach == Reach::kLists ? int64_t{1} << 30 : 16 * kBlockBytes;
  if (std::error_code ignored; !fs::is_regular_file(real, ignored)) return;
  if (ReadRange(real, 0, kOverlapBytes).value_or("").find('\0') != std::string::npos) return;
  for (int64_t offset = 0; offset < most_bytes; offset += kBlockBytes) {
    const std::string block = ReadRange(real, offset, kBlockBytes + kOverlapBytes).value_or("");
    TraceText(block);
    if (std::ssize(block) > kBlockBytes) continue;
    if (reach == Reach::kLists && HasListEnding(real)) TraceManifest(real);
    return;
  }
}

void PathTracer::TraceManifest(const fs::path& manifest) {
  for (const fs::path& file : formats::ListedFiles(manifest).value_or(std::vector<fs::path>())) {
    Resolve(file);
  }
}

void PathTracer::TraceText(std::string_view text) {
  // The next `count` names of a path, or as many as it has.
  const auto names_from = [&](size_t start, int count) {
    size_t end = start;
    for (int depth = 0; end < text.size() && end - start < 1024; ++end) {
      const char c = text[end];
      depth += c == '[' ? 1 : c == ']' ? -1 : 0;  // A sweep's labels may have any character.
      const bool ends = std::string_view(" \t\"'\\,;:|&)<>").find(c) != std::string_view::npos;
      if (c == '\n' || c == '\r' || depth < 0 || (depth == 0 && ends)) break;
      if (c == '/' && --count == 0) break;
    }
    return text.substr(start, end - start);
  };
  constexpr std::string_view kAttempt = "/attempt-";
  for (size_t at = kIdDigits; (at = text.find(kAttempt, at)) != std::string_view::npos; ++at) {
    const std::string_view id = text.substr(at - kIdDigits, kIdDigits);
    if (!IsJobId(id)) continue;
    Trace(store_ / AttemptPaths::JobFolder(id) / names_from(at + 1, 4), Reach::kWorkspace);
  }
  constexpr std::string_view kResults = "results/";
  for (size_t at = 0; (at = text.find(kResults, at)) != std::string_view::npos; ++at) {
    const std::string_view inner = names_from(at + kResults.size(), 3);
    if (inner.empty() || inner[0] == '/' || inner[0] == '.') continue;
    // Any folder may be called results, so only what exists counts.
    const fs::path path = results_ / inner;
    if (std::error_code ignored; fs::exists(path, ignored)) Trace(path, Reach::kWorkspace);
  }
}

}  // namespace cairn::server
