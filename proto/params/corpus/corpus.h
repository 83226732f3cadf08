// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/params/parts/hold_out.h"
#include "proto/params/parts/normalize.h"

namespace cairn::params {

struct Corpus {
  static constexpr std::string_view kKind = "corpus";

  std::optional<std::string> manifest;
  std::optional<std::string> folder;
  std::optional<std::string> transcripts;
  std::optional<std::vector<std::string>> join;
  std::optional<std::vector<std::string>> prefixes;
  std::optional<std::string> include;
  std::optional<std::string> exclude;
  std::optional<double> min_duration;
  std::optional<double> max_duration;
  std::optional<std::string> text_from_id;
  std::optional<std::string> speaker_from_id;
  std::optional<std::string> speaker_from_path;
  Normalize normalize;
  std::map<std::string, std::string> replace_words;
  std::optional<HoldOut> hold_out;

  bool operator==(const Corpus&) const = default;
};

}  // namespace cairn::params
