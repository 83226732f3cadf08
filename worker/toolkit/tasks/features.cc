// The `features` job.
#include "proto/params/corpus/features.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <future>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/datasets/feature_folder.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "storage/formats/utterances/origin.h"
#include "worker/toolkit/data/audio/audio.h"
#include "worker/toolkit/data/features/log_mel.h"
#include "worker/toolkit/job/progress_meter.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using job::Json;
using Features = std::vector<std::vector<float>>;

// A turn is what one thread computes before the results are written, which bounds the memory in
// use. It goes on to the end of a recording if that is near, since another thread would decode it
// again.
constexpr size_t kUtterancesPerTurn = 32;
constexpr size_t kMaxUtterancesPerTurn = 256;

// Takes one thread's places in `utterances` from the front of `order`.
std::span<const size_t> TakeTurn(std::span<const size_t>& order,
                                 std::span<const Utterance> utterances) {
  size_t count = std::min(kUtterancesPerTurn, order.size());
  while (count < std::min(kMaxUtterancesPerTurn, order.size()) &&
         data::ShareRecording(utterances[order[count - 1]], utterances[order[count]])) {
    ++count;
  }
  return std::exchange(order, order.subspan(count)).first(count);
}

// Writes utterances in the corpus's order, whichever order they come in. Those that are early wait
// in a file, since for a shuffled list of segments that is nearly all of them.
class OrderedWriter {
 public:
  OrderedWriter(formats::FeatureWriter& writer, std::span<const Utterance> utterances)
      : writer_(writer), utterances_(utterances) {}

  absl::Status Add(size_t place, std::span<const float> values) {
    if (place != next_) return SetAside(place, values);
    CAIRN_RETURN_IF_ERROR(writer_.Add(utterances_[next_++], values));
    while (const auto early = waiting_.extract(next_)) {
      std::vector<float> stored(early.mapped().count);
      const auto bytes = static_cast<ssize_t>(stored.size() * sizeof(float));
      if (pread(file_.get(), stored.data(), bytes, early.mapped().offset) != bytes)
        return FileError(errno, "read", kName);
      CAIRN_RETURN_IF_ERROR(writer_.Add(utterances_[next_++], stored));
    }
    if (waiting_.empty()) file_size_ = 0;
    return absl::OkStatus();
  }

 private:
  static constexpr std::string_view kName = "early-frames";

  struct Stored {
    int64_t offset;
    size_t count;
  };

  absl::Status SetAside(size_t place, std::span<const float> values) {
    if (!file_.is_open()) {
      CAIRN_ASSIGN_OR_RETURN(file_, OpenFile(kName, O_RDWR | O_CREAT | O_TRUNC));
      CAIRN_RETURN_IF_ERROR(RemoveAll(kName));
    }
    if (lseek(file_.get(), file_size_, SEEK_SET) < 0) return FileError(errno, "write", kName);
    waiting_[place] = {file_size_, values.size()};
    file_size_ += static_cast<int64_t>(values.size_bytes());
    return WriteAll(file_, {reinterpret_cast<const char*>(values.data()), values.size_bytes()},
                    kName);
  }

  formats::FeatureWriter& writer_;
  std::span<const Utterance> utterances_;
  size_t next_ = 0;
  std::map<size_t, Stored> waiting_;
  Descriptor file_;
  int64_t file_size_ = 0;
};

}  // namespace

absl::Status RunFeatures(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(auto params, job.Params<params::Features>());
  const std::string& corpus = params.corpus;
  const data::LogMelOptions options = data::LogMelOptions::Of(params);
  CAIRN_ASSIGN_OR_RETURN(const data::LogMel mel, data::LogMel::Create(options));
  CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances, formats::ReadUtterances(corpus));
  if (utterances.empty()) return Invalid(corpus, " lists no utterance");
  params.max_frequency = options.max_frequency;
  Json settings = params::ToJson(params);
  settings.erase("corpus");
  // Stored features and checkpoints name the convention only if it is Kaldi's, and these settings
  // are compared with theirs.
  if (!options.is_kaldi) settings.erase("convention");
  CAIRN_ASSIGN_OR_RETURN(auto writer,
                         formats::FeatureWriter::Create("features", options.num_mels, settings));

  job::ProgressMeter meter(job, "utterance", 0, utterances.size(), "frames/s");
  std::vector<data::AudioReader> readers(std::max(job.cpus(), 1));
  const auto compute = [&](std::span<const size_t> places,
                           data::AudioReader* reader) -> absl::StatusOr<Features> {
    Features features;
    for (const size_t place : places) {
      Utterance& utterance = utterances[place];
      if (utterance.excerpt.start) {
        CAIRN_ASSIGN_OR_RETURN(const auto measured, reader->Measure(utterance));
        utterance.origin = formats::SettledOrigin(utterance, measured.segment);
      }
      CAIRN_ASSIGN_OR_RETURN(const std::span<const float> samples,
                             reader->Samples(utterance, options.sample_rate));
      features.push_back(mel.Compute(samples));
    }
    return features;
  };
  const std::vector<size_t> order = data::ReadingOrder(utterances);
  OrderedWriter ordered(writer, utterances);
  int64_t total_frames = 0;
  size_t done = 0;
  for (std::span<const size_t> rest = order; !rest.empty();) {
    std::vector<std::future<absl::StatusOr<Features>>> turns;
    turns.reserve(readers.size());
    for (data::AudioReader& reader : readers)
      turns.push_back(std::async(std::launch::async, compute, TakeTurn(rest, utterances), &reader));
    for (auto& turn : turns) {
      CAIRN_ASSIGN_OR_RETURN(const Features features, turn.get());
      for (const std::vector<float>& values : features) {
        CAIRN_RETURN_IF_ERROR(ordered.Add(order[done++], values));
        const int64_t frames = std::ssize(values) / options.num_mels;
        total_frames += frames;
        CAIRN_RETURN_IF_ERROR(meter.Advance(done, frames));
      }
    }
  }
  absl::PrintF("%d utterances, %d frames of %d values\n", utterances.size(), total_frames,
               options.num_mels);
  return writer.Commit();
}

}  // namespace cairn::tasks
