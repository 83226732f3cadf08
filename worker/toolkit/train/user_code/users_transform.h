// The function that a `forward` job applies to each sequence's outputs, in a Python process.
#pragma once

#include <future>
#include <memory>
#include <span>

#include "proto/params/parts/transform.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/job/job.h"

namespace cairn::train {

// cairn/export/_job/transform.py is the other end. Use it from one thread.
class UsersTransform {
 public:
  static absl::StatusOr<std::unique_ptr<UsersTransform>> Start(
      const job::Job& job, const params::Transform& params, const std::vector<std::string>& labels);
  UsersTransform(const UsersTransform&) = delete;
  ~UsersTransform();

  // The result lasts until the next call.
  absl::StatusOr<std::span<const float>> Apply(const std::string& id, std::span<const float> values,
                                               int64_t dim);
  // Ends the process, and tells what all the results were.
  absl::StatusOr<formats::HdfLayout> Finish();

 private:
  UsersTransform() = default;

  Descriptor socket_;
  std::future<absl::StatusOr<job::Json>> ending_;
  std::vector<float> result_;
};

}  // namespace cairn::train
