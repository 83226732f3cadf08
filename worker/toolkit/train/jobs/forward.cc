// The job forward.
#include "proto/params/speech/forward.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/recognition/stored_scores.h"
#include "worker/toolkit/train/inference/scorer.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/user_code/users_transform.h"

namespace cairn::train {
namespace {

// Sequences come by length, and wait here so that they are stored in the data's order.
class Spool {
 public:
  static absl::StatusOr<Spool> Create(int64_t sequences) {
    Spool spool;
    spool.places_.resize(sequences);
    CAIRN_ASSIGN_OR_RETURN(spool.file_, OpenFile(kName, O_RDWR | O_CREAT | O_TRUNC));
    CAIRN_RETURN_IF_ERROR(RemoveAll(kName));
    return spool;
  }

  absl::Status Put(int64_t sequence, std::span<const float> values) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    places_[sequence] = {std::exchange(end_, end_ + std::ssize(bytes)), std::ssize(bytes)};
    return WriteAll(file_, bytes, kName);
  }

  // Gives the room on the disk back, where the file system can.
  absl::StatusOr<std::vector<float>> Take(int64_t sequence) const {
    const auto [offset, size] = places_[sequence];
    std::vector<float> values(size / sizeof(float));
    if (pread(file_.get(), values.data(), size, offset) != size)
      return FileError(errno, "read", kName);
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    return values;
  }

 private:
  static constexpr std::string_view kName = "unordered-scores";

  Descriptor file_;
  int64_t end_ = 0;
  std::vector<std::pair<int64_t, int64_t>> places_;
};

absl::Status StoreInOrder(const Spool& spool, const data::Dataset& dataset,
                          const formats::HdfLayout& layout) {
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::HdfWriter::Create("scores.hdf", layout));
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    CAIRN_ASSIGN_OR_RETURN(const std::vector<float> values, spool.Take(i));
    CAIRN_RETURN_IF_ERROR(file->Add(utterance.id, values));
  }
  absl::PrintF("stored %d sequences, with %s%d %s a frame\n", dataset.size(),
               layout.sparse ? "one of " : "", layout.dim, layout.sparse ? "classes" : "values");
  return file->Commit();
}

}  // namespace

absl::Status RunForward(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Forward>());
  CAIRN_ASSIGN_OR_RETURN(const Scorer scorer,
                         Scorer::Open(job, params.checkpoint, params.model,
                                      {params.features, params.corpus}, params.trust_code));
  const Description description = scorer.description().WithoutModule();
  formats::HdfLayout layout{.labels = description.OutputNames(),
                            .model_description = description.ToText()};
  CAIRN_ASSIGN_OR_RETURN(layout.utterances, recognition::DescribeUtterances(scorer.dataset()));
  std::unique_ptr<UsersTransform> transform;
  if (params.transform) {
    CAIRN_ASSIGN_OR_RETURN(transform, UsersTransform::Start(job, *params.transform, layout.labels));
  }
  CAIRN_ASSIGN_OR_RETURN(Spool spool, Spool::Create(scorer.dataset().size()));
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      nullptr, [&](const auto& pieces, const data::Batch& batch, const ModelOutput& output) {
        layout.dim = output.logits.size(2);
        for (int64_t row = 0; row < batch.size(); ++row) {
          std::span values(output.logits[row].const_data_ptr<float>(),
                           output.lengths[row] * layout.dim);
          if (transform) {
            CAIRN_ASSIGN_OR_RETURN(values, transform->Apply(batch.ids[row], values, layout.dim));
          }
          CAIRN_RETURN_IF_ERROR(spool.Put(pieces[row].sequence, values));
        }
        return absl::OkStatus();
      }));
  if (transform) {
    CAIRN_ASSIGN_OR_RETURN(layout, transform->Finish());
  } else if (!description.loss_layout().adds_output_layer ||
             layout.dim != std::ssize(layout.labels)) {
    layout.labels.clear();  // An encoder's frames stand for no labels.
  }
  return StoreInOrder(spool, scorer.dataset(), layout);
}

}  // namespace cairn::train
