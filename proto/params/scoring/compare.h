// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct Compare {
  static constexpr std::string_view kKind = "compare";

  enum class Rules { kAuto, kSclite, kPlain };
  enum class Missing { kFail, kEmpty, kSkip };
  enum class Resample { kUtterances, kSpeakers };

  std::string reference;
  std::string first;
  std::string second;
  Rules rules = Rules::kAuto;
  std::optional<bool> case_sensitive;
  bool optional_words = false;
  bool fragments = false;
  std::optional<std::string> glm;
  std::optional<bool> split_hyphens;
  std::optional<Missing> missing;
  std::optional<std::string> speaker_from_id;
  Resample resample = Resample::kUtterances;

  bool operator==(const Compare&) const = default;
};
std::string_view NameOf(Compare::Rules value);
std::string_view NameOf(Compare::Missing value);
std::string_view NameOf(Compare::Resample value);

}  // namespace cairn::params
