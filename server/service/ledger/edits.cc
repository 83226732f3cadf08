#include "server/service/ledger/edits.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/spec/kinds/kinds.h"

namespace cairn::server {
namespace {

// In place of the digest of a file that cannot be read.
constexpr std::string_view kGone = "gone";

}  // namespace

std::optional<View> ViewOf(const core::Graph& graph, core::JobIndex index,
                           core::ExperimentIndex experiment) {
  const core::Job& job = graph.job(index);
  const auto folder_of = [&](core::ExperimentIndex one) {
    return fs::path(graph.experiments()[one].record.origin).parent_path();
  };
  // Only an input or a model's file shows that a job ran from within a copy. A command that names a
  // script by its path runs the same one for all.
  const absl::StatusOr<const spec::Kind*> kind = spec::FindKind(graph.text(job.kind));
  const bool is_model = kind.ok() && (*kind)->takes_python_model;
  fs::path from;
  for (const core::NameRef ref : job.names) {
    const fs::path folder = folder_of(ref.experiment);
    const auto lies_there = [&](const db::SourceFile& file) {
      return (file.is_input || is_model) && file.path.starts_with(folder.native() + "/");
    };
    if (folder.native().size() > from.native().size() &&
        std::ranges::any_of(graph.sources(job.history().sources), lies_there)) {
      from = folder;
    }
  }
  const fs::path to = folder_of(experiment);
  return from.empty() || to.empty() || from == to ? std::nullopt : std::optional(View{from, to});
}

void Relocate(const db::Sources& sources, const fs::path& from, const fs::path& to,
              db::Sources& moved) {
  for (size_t i = 0; i < sources.size() && !to.empty(); ++i) {
    const fs::path inner = fs::path(sources[i].path).lexically_relative(from);
    if (sources[i].is_input || inner.empty() || *inner.begin() == "..") continue;
    if (std::error_code ignored; fs::exists(to / inner, ignored)) moved[i].path = to / inner;
  }
}

const std::string& SourceChecker::DigestNow(const std::string& path) {
  const auto [entry, is_new] = digests_.try_emplace(path, kGone);
  if (!is_new) return entry->second;
  if (!cache_) cache_.emplace(store_.DigestCacheFile());
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return entry->second;
  if (const absl::StatusOr<Listing> file = Listing::Of(path); file.ok()) {
    entry->second = file->Digest(&*cache_).value_or(entry->second);
  }
  return entry->second;
}

bool SourceChecker::Holds(const db::SourceFile& file) {
  if (file.is_input) return true;  // Its content counts in the id.
  const std::string& now = DigestNow(file.path);
  return now == file.digest || now == file.accepted;
}

std::optional<Edit> SourceChecker::FindEdit(const db::Sources& sources, std::string_view verb) {
  constexpr int kMostNamed = 3;
  Edit edit = {.only_gone = true};
  int count = 0;
  std::string_view last_path;
  for (const db::SourceFile& file : sources) {
    if (Holds(file) || std::exchange(last_path, file.path) == file.path) continue;
    const bool is_gone = DigestNow(file.path) == kGone;
    edit.only_gone = edit.only_gone && is_gone;
    if (++count > kMostNamed) continue;
    absl::StrAppend(&edit.text, count > 1 ? ", " : "", file.path,
                    is_gone               ? " is gone"
                    : file.digest.empty() ? " was edited while the job ran"
                                          : verb);
  }
  if (count > kMostNamed) absl::StrAppend(&edit.text, ", and ", count - kMostNamed, " more");
  return count == 0 ? std::nullopt : std::optional(std::move(edit));
}

db::Sources SourceChecker::Accept(db::Sources sources, const std::optional<View>& view) {
  db::Sources seen = sources;
  if (view) Relocate(sources, view->from, view->to, seen);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!Holds(seen[i])) sources[i].accepted = DigestNow(seen[i].path);
  }
  return sources;
}

}  // namespace cairn::server
