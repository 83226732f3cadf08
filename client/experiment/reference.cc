#include "client/experiment/reference.h"

#include "absl/strings/str_split.h"
#include "proto/spec/names.h"

namespace cairn::experiment {

std::optional<Reference> AsReference(const Node& node) {
  if (!node.text.starts_with('$')) return std::nullopt;
  std::string_view rest = std::string_view(node.text).substr(1);
  Reference reference = {.name = rest.substr(0, rest.find_first_of(".["))};
  if (!spec::IsName(reference.name)) return std::nullopt;
  if (rest.substr(reference.name.size()).starts_with('[')) {
    reference.labelled = rest.substr(0, rest.rfind(']') + 1);
    if (reference.labelled.empty() || !spec::FullName::Parse(reference.labelled)) {
      return std::nullopt;
    }
  }
  rest.remove_prefix(std::max(reference.name.size(), reference.labelled.size()));
  if (rest.empty()) return reference;
  if (!rest.starts_with('.')) return std::nullopt;
  rest.remove_prefix(1);
  for (const std::string_view part : absl::StrSplit(rest, '.')) {
    if (!spec::IsName(part)) return std::nullopt;
  }
  reference.field = rest.substr(0, rest.find('.'));
  if (reference.field.size() < rest.size()) reference.key = rest.substr(reference.field.size() + 1);
  return reference;
}

std::string_view Unescaped(const Node& node) {
  return std::string_view(node.text).substr(node.text.starts_with("$$") ? 1 : 0);
}

}  // namespace cairn::experiment
