// Labels that the user has listed, with the rules by which they spell text.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/params/parts/labels.h"
#include "worker/toolkit/data/labels/label_text.h"

namespace cairn::data {

class LabelList {
 public:
  // Reads the file, if there is one, and finds the blank and the word boundary if they are not
  // named.
  static absl::StatusOr<LabelList> Create(params::ListLabels params);

  // The parameters with the file's labels, the blank and the word boundary filled in.
  const params::ListLabels& params() const { return params_; }
  const std::vector<std::string>& labels() const { return params_.labels.value(); }
  std::optional<int32_t> blank() const { return blank_; }

  // These do what Vocabulary's Encode, Decode and LabelTexts do for this type of labels.
  std::vector<int32_t> Encode(std::string_view text, std::vector<std::string>& unknown) const;
  std::string Decode(std::span<const int32_t> labels) const;
  LabelText TextOf(int32_t index) const;

 private:
  LabelList() = default;
  // Takes the longest label that fits, again and again.
  void Spell(std::string_view text, std::vector<int32_t>& indices,
             std::vector<std::string>& unknown) const;
  void Add(std::string_view label, std::vector<int32_t>& indices,
           std::vector<std::string>& unknown) const;

  params::ListLabels params_;
  std::optional<int32_t> blank_;
  absl::flat_hash_map<std::string, int32_t> index_by_label_;  // Without the blank.
  size_t longest_ = 0;
};

}  // namespace cairn::data
