#include "worker/toolkit/data/sets/joined.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "worker/toolkit/data/sets/waveforms.h"

namespace cairn::data {
namespace {

// `Base` is Dataset or Waveforms.
template <typename Base>
class Joined : public Base {
 public:
  Joined(const fs::path& path, auto type_or_front_end, std::vector<JoinedPart> parts)
      : Base(path, std::move(type_or_front_end)), parts_(std::move(parts)) {
    for (const JoinedPart& part : parts_) starts_.push_back(starts_.back() + part.dataset->size());
  }

  int reading_threads() const override { return parts_[0].dataset->reading_threads(); }
  int64_t size() const override { return starts_.back(); }

  int64_t frames(int64_t index) const override {
    const auto [part, own] = Locate(index);
    return part.dataset->frames(own);
  }

  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    const auto [part, own] = Locate(index);
    return part.dataset->ReadUtterance(own);
  }

  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override {
    const auto [part, own] = Locate(index);
    return part.dataset->ReadFrames(own, start, out);
  }

  absl::StatusOr<std::vector<std::string>> ClassNames(const std::string&) const override {
    return parts_[0].classes->class_names();
  }

  absl::StatusOr<std::vector<int32_t>> ReadClasses(const std::string&,
                                                   int64_t index) const override {
    const auto [part, own] = Locate(index);
    std::vector<std::string> unknown;
    return part.classes->Read(*part.dataset, {.sequence = own}, {}, unknown);
  }

 protected:
  // The part that has the sequence, and its index there.
  std::pair<JoinedPart, int32_t> Locate(int64_t index) const {
    const auto start = std::ranges::upper_bound(starts_, index) - 1;
    return {parts_[start - starts_.begin()], static_cast<int32_t>(index - *start)};
  }

 private:
  std::vector<JoinedPart> parts_;
  std::vector<int64_t> starts_ = {0};
};

class JoinedWaveforms final : public Joined<Waveforms> {
 public:
  using Joined::Joined;

  Piece AtSpeed(int32_t sequence, int32_t speed) const override {
    const auto [part, own] = Locate(sequence);
    Piece piece = part.dataset->waveforms()->AtSpeed(own, speed);
    piece.sequence = sequence;
    return piece;
  }

  absl::StatusOr<formats::Utterance> ReadSamples(const Piece& piece,
                                                 std::vector<float>& samples) const override {
    const auto [part, own] = Locate(piece.sequence);
    return part.dataset->waveforms()->ReadSamples({own, piece.start, piece.frames, piece.speed},
                                                  samples);
  }
};

}  // namespace

std::unique_ptr<Dataset> Join(std::vector<JoinedPart> parts) {
  std::vector<std::string> paths;
  InputType type = parts[0].dataset->type();
  for (const JoinedPart& part : parts) {
    if (std::ranges::count(paths, part.dataset->path().native()) == 0)
      paths.push_back(part.dataset->path());
    // An HDF file does not say how it was computed, but another part may.
    if (!type.settings.is_object()) type.settings = part.dataset->type().settings;
  }
  const fs::path for_messages = absl::StrJoin(paths, " or ");
  if (const Waveforms* first = parts[0].dataset->waveforms())
    return std::make_unique<JoinedWaveforms>(for_messages, first->front_end(), std::move(parts));
  return std::make_unique<Joined<Dataset>>(for_messages, std::move(type), std::move(parts));
}

}  // namespace cairn::data
