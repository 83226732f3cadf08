// The labels that a model learns.
#pragma once

#include <memory>
#include <optional>

#include "worker/toolkit/data/batching.h"
#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/data/labels/vocabulary.h"

namespace cairn::data {

// Where each sequence's labels come from. It refers to what it is given. Any thread may read.
class Targets {
 public:
  // The labels spell the transcripts.
  explicit Targets(const Vocabulary& vocabulary) : vocabulary_(&vocabulary) {}
  // A stream of `dataset`, or of `file` if there is one, whose sequences are matched by id.
  static absl::StatusOr<Targets> FromClasses(const Dataset& dataset, const std::string& stream,
                                             const std::optional<fs::path>& file);

  const std::vector<std::string>& class_names() const { return class_names_; }
  // Whether there are any for the sequence. A file of classes may leave some out.
  bool Covers(int64_t sequence) const { return places_.empty() || places_[sequence] >= 0; }

  // From now on, Read gives one class for each `subsampling` frames, and only those of the piece.
  void MakeFramewise(int64_t subsampling) { subsampling_ = subsampling; }

  absl::StatusOr<std::vector<int32_t>> Read(const Dataset& dataset, const Piece& piece,
                                            const formats::Utterance& utterance,
                                            std::vector<std::string>& unknown) const;

 private:
  Targets() = default;

  const Vocabulary* vocabulary_ = nullptr;
  std::string stream_;
  std::vector<std::string> class_names_;
  std::shared_ptr<const Dataset> file_;
  std::vector<int32_t> places_;  // Of the dataset's sequences in file_, or -1.
  int64_t subsampling_ = 0;
};

}  // namespace cairn::data
