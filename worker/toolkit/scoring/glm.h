// NIST's global mapping files, whose rules bring spellings that mean the same into one form.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::scoring {

class Glm {
 public:
  // Which text the rules are for, in the words of INPUT_DEPENDENT_APPLICATION.
  struct Use {
    std::string_view form;  // "trn", "stm" or "ctm".
    std::string_view side;  // "ref" or "hyp".
  };

  // Errors start with `name` and the line's number.
  static absl::StatusOr<Glm> Parse(std::string_view text, std::string_view name, Use use);

  // At each place, the first rule that fits is applied, and its result is not looked at again.
  std::string Rewrite(std::string_view text) const;

  // How many rules ask for a small letter, and so fit no text in capitals.
  int CountRulesForSmallLetters() const;

 private:
  struct Rule {
    std::string from, to, before, after;
  };

  absl::Status ReadSetting(std::string_view line);
  absl::Status ReadRule(std::string_view line);
  bool Fits(const Rule& rule, std::string_view text, size_t place) const;

  std::array<std::vector<Rule>, 256> rules_;  // By the first byte of `from`, as a capital.
  bool case_sensitive_ = true;
  bool copies_the_rest_ = true;
};

// What NIST's csrfilt does to a transcript.
struct TextFilter {
  Glm glm;
  bool in_capitals = true;
  bool split_hyphens = false;

  // Words between single spaces. If an optional word becomes several, each is optional.
  std::string Apply(std::string_view text) const;
};

}  // namespace cairn::scoring
