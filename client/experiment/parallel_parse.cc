// The block under `jobs:` is cut where a job seems to start, and each later piece is read under a
// `jobs:` of its own. A cut inside quotes or brackets leaves them unclosed, and an alias across a
// cut has no anchor; on these and all other errors the text is read again as a whole.
#include "client/experiment/parallel_parse.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"

namespace cairn::experiment {
namespace {

constexpr std::string_view kHeading = "jobs:\n";
constexpr size_t kLeastPieceBytes = 128 << 10;
constexpr size_t kNowhere = std::string_view::npos;

// Where the pieces start, and the text ends.
std::vector<size_t> FindCuts(std::string_view text, size_t pieces) {
  std::vector<size_t> cuts = {0};
  const size_t heading = text.starts_with(kHeading) ? 0 : text.find(absl::StrCat("\n", kHeading));
  // Directives and later documents would change what a piece means.
  const bool plain = text.find("\n---", heading) == kNowhere && text.find("\n...") == kNowhere &&
                     text.find("%TAG") == kNowhere;
  size_t indent = 0;
  size_t line = heading == kNowhere || !plain ? text.size() : text.find('\n', heading + 1) + 1;
  for (; line < text.size(); line = text.find('\n', line) + 1) {
    const size_t spaces = text.find_first_not_of(' ', line) - line;
    const char first = text[line + spaces];
    if (first == '\n' || first == '#') continue;
    if (indent == 0) indent = spaces;
    if (spaces == 0 || (spaces == indent && first == '<')) return {0, text.size()};
    if (spaces != indent || !absl::ascii_isalnum(first)) continue;
    if (line >= text.size() / pieces * cuts.size() && line > heading + kLeastPieceBytes) {
      cuts.push_back(line);
      if (cuts.size() == pieces) break;
    }
  }
  cuts.push_back(text.size());
  return cuts;
}

bool HasRepeatedKeys(const Node& map) {
  absl::flat_hash_set<std::string_view> keys;
  return !std::ranges::all_of(map.entries,
                              [&](const Entry& entry) { return keys.insert(entry.key).second; });
}

// nullptr if the pieces do not fit together.
const Node* Assemble(Document& document, const std::vector<const Node*>& roots) {
  Node root = *roots[0];
  if (!root.is_map() || root.entries.empty() || root.entries.back().key != "jobs") return nullptr;
  const size_t place = root.entries.size() - 1;
  Node jobs = *root.entries[place].value;
  for (size_t i = 1; i < roots.size(); ++i) {
    const std::vector<Entry>& top = roots[i]->entries;
    if (!jobs.is_map() || top[0].key != "jobs" || !top[0].value->is_map()) return nullptr;
    jobs.entries.insert(jobs.entries.end(), top[0].value->entries.begin(),
                        top[0].value->entries.end());
    root.entries.insert(root.entries.end(), top.begin() + 1, top.end());
  }
  if (HasRepeatedKeys(jobs) || HasRepeatedKeys(root)) return nullptr;
  root.entries[place].value = document.Add(std::move(jobs));
  return document.Add(std::move(root));
}

}  // namespace

absl::StatusOr<const Node*> ParseInParallel(Document& document, std::string text,
                                            unsigned threads) {
  const size_t wanted = std::min<size_t>({threads, text.size() / kLeastPieceBytes, 16});
  const std::vector<size_t> cuts = wanted < 2 ? std::vector<size_t>() : FindCuts(text, wanted);
  if (cuts.size() <= 2) return document.Parse(std::move(text));
  std::vector<std::unique_ptr<Document>> owners;
  std::vector<std::future<absl::StatusOr<const Node*>>> results;
  uint32_t lines_before = 0;
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    const std::string_view piece = std::string_view(text).substr(cuts[i], cuts[i + 1] - cuts[i]);
    owners.push_back(std::make_unique<Document>(document.name()));
    results.push_back(std::async(std::launch::async | std::launch::deferred, &Document::Parse,
                                 owners.back().get(), absl::StrCat(i == 0 ? "" : kHeading, piece),
                                 i == 0 ? 1 : lines_before));
    lines_before += std::ranges::count(piece, '\n');
  }
  std::vector<const Node*> roots;
  roots.reserve(results.size());
  for (auto& result : results) roots.push_back(result.get().value_or(nullptr));
  const Node* root = std::ranges::count(roots, nullptr) > 0 ? nullptr : Assemble(document, roots);
  if (root == nullptr) return document.Parse(std::move(text));
  for (std::unique_ptr<Document>& owner : owners) document.Adopt(std::move(owner));
  return root;
}

}  // namespace cairn::experiment
