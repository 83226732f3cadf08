// Checks and conversions of lengths, labels and masks, done where they lie. Reading them on the
// host would mean waiting for a GPU. A fault ends the work through Team::Fail; see portable.h.
#pragma once

#include <cstdint>

#include "ops/kernels/portable.h"

namespace cairn::ops {

// Calls visit(i) for each i below `count`.
template <typename Device, typename Visit>
void ForElements(Device& device, int64_t count, Visit visit) {
  constexpr int64_t kRun = 256;
  device.ForRows((count + kRun - 1) / kRun, kRun,
                 [=] CAIRN_PORTABLE(int64_t run, typename Device::Team team) {
                   const int64_t end = count < (run + 1) * kRun ? count : (run + 1) * kRun;
                   for (int64_t i = run * kRun + team.rank(); i < end; i += team.size()) visit(i);
                 });
}

template <typename Device>
void Narrow(Device& device, const int64_t* wide, int64_t count, int32_t* narrow) {
  ForElements(device, count, [=] CAIRN_PORTABLE(int64_t i) {
    narrow[i] = static_cast<int32_t>(wide[i]);
    if (narrow[i] != wide[i]) Device::Team::Fail("cairn: an integer does not fit in 32 bits");
  });
}

template <typename Device>
void CheckLengths(Device& device, const int32_t* lengths, int64_t count, int64_t limit) {
  ForElements(device, count, [=] CAIRN_PORTABLE(int64_t i) {
    if (lengths[i] >= 0 && lengths[i] <= limit) return;
    Device::Team::Fail(
        "cairn: a length is negative or beyond its tensor; pass it on the CPU to learn which");
  });
}

struct PaddedLabels {
  int64_t batch = 0;
  int64_t width = 0;
  const int32_t* labels = nullptr;   // (batch, width)
  const int32_t* lengths = nullptr;  // (batch)
  int64_t classes = 0;
  int32_t blank = 0;
};

// The check below for labels on the host. It throws std::invalid_argument with the fault's place.
void RequireTargets(const PaddedLabels& padded);

template <typename Device>
void CheckLabels(Device& device, const PaddedLabels& padded) {
  ForElements(device, padded.batch * padded.width, [=] CAIRN_PORTABLE(int64_t i) {
    const int32_t label = padded.labels[i];
    if (i % padded.width >= padded.lengths[i / padded.width]) return;
    if (label >= 0 && label < padded.classes && label != padded.blank) return;
    Device::Team::Fail(
        "cairn: a target is the blank or is no class; pass the targets on the CPU to learn which");
  });
}

// Writes mask (frames, batch).
template <typename Device>
void MaskFromLengths(Device& device, const int32_t* lengths, int64_t frames, int64_t batch,
                     float* mask) {
  ForElements(device, frames * batch,
              [=] CAIRN_PORTABLE(int64_t i) { mask[i] = i / batch < lengths[i % batch]; });
}

template <typename Device>
void LengthsFromMask(Device& device, const float* mask, int64_t frames, int64_t batch,
                     int32_t* lengths) {
  device.ForRows(batch, frames, [=] CAIRN_PORTABLE(int64_t b, typename Device::Team team) {
    int32_t length = 0;
    for (int64_t t = team.rank(); t < frames; t += team.size()) {
      if (mask[t * batch + b] == 0) continue;
      ++length;
      if (t > 0 && mask[(t - 1) * batch + b] == 0)
        team.Fail("cairn: float_idx is set after a frame that is not; only the end may be padding");
    }
    length = team.Sum(length);
    if (team.rank() == 0) lengths[b] = length;
  });
}

template <typename Device>
void MarkShorter(Device& device, const int32_t* lengths, int64_t batch, int64_t width,
                 int32_t* shorter) {
  ForElements(device, batch, [=] CAIRN_PORTABLE(int64_t b) { shorter[b] = lengths[b] < width; });
}

// Numbers the entries of `layout` that are set, of which there must be `blocks`; the rest get -1.
template <typename Device>
void PlaceBlocks(Device& device, const float* layout, int64_t count, int64_t blocks,
                 int32_t* places) {
  device.ForRows(1, count, [=] CAIRN_PORTABLE(int64_t, typename Device::Team team) {
    // Each member takes one stretch, and starts from the count of the stretches before it.
    const int64_t stretch = (count + team.size() - 1) / team.size();
    const int64_t begin = team.rank() * stretch;
    const int64_t end = begin + stretch < count ? begin + stretch : count;
    int32_t own = 0, next = 0;
    for (int64_t i = begin; i < end; ++i) own += layout[i] != 0;
    for (int64_t member = 1; member < team.size(); ++member) {
      const int32_t before = team.Sum(team.rank() < member ? own : 0);
      if (team.rank() == member) next = before;
    }
    for (int64_t i = begin; i < end; ++i) places[i] = layout[i] != 0 ? next++ : -1;
    if (team.Sum(own) != blocks)
      team.Fail("cairn: a block-sparse matrix has more or fewer blocks than its layout marks");
  });
}

}  // namespace cairn::ops
