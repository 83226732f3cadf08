// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct Corpus {
  static constexpr std::string_view kKind = "corpus";

  std::optional<std::string> manifest;
  std::optional<std::string> folder;
  std::optional<std::string> include;
  std::optional<std::string> exclude;
  std::optional<std::string> text_from_id;
  std::map<std::string, std::string> replace_words;

  bool operator==(const Corpus&) const = default;
};

}  // namespace cairn::params
