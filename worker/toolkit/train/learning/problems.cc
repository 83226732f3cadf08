#include "worker/toolkit/train/learning/problems.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ops/torch/devices.h"
#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train {
namespace {

constexpr size_t kMaxNamed = 10;

bool FitsInMemory(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const c10::OutOfMemoryError&) {
    return false;
  } catch (const ops::OutOfDeviceMemory&) {
    return false;
  }
}

}  // namespace

std::string QuotedIds(std::span<const std::string> ids) {
  const size_t named = std::min(ids.size(), kMaxNamed);
  return absl::StrCat("'", absl::StrJoin(ids.first(named), "', '"), "'",
                      ids.size() > named ? absl::StrCat(" and ", ids.size() - named, " more") : "");
}

std::string LossIsNotFinite(std::span<const std::string> suspects) {
  return suspects.empty() ? "the loss is not finite on another rank, whose log says for what"
                          : "the loss is not finite for " + QuotedIds(suspects);
}

absl::Status WithinMemory(const data::Batch& batch, int ranks, const std::function<void()>& work) {
  if (FitsInMemory(work)) return absl::OkStatus();
  const int64_t frames = batch.size() * batch.max_length * ranks;
  const std::string remedy =
      batch.size() == 1
          ? "leave out or cut sequences this long, or use a smaller model"
          : absl::StrCat("set batch.max_frames below ", frames,
                         ", and raise accumulate_batches to keep the size of an update");
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the GPU (%s, %.0f GiB) ran out of memory on the batch of %d sequences of up to %d frames "
      "with %s; %s",
      CurrentGpu().card.name, CurrentGpu().card.memory_bytes / 0x1p30, batch.size(),
      batch.max_length, QuotedIds(batch.ids), remedy));
}

void Warnings::Once(const std::string& subject, std::string_view problem) {
  if (subjects_.size() > 2 * kMaxNamed || !subjects_.insert(subject).second) return;
  absl::PrintF("warning: '%s' %s\n", subject, problem);
  if (subjects_.size() > 2 * kMaxNamed) absl::PrintF("further warnings like these are not shown\n");
}

}  // namespace cairn::train
