#include "storage/formats/utterances/excerpt.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"

namespace cairn::formats {
namespace {

// Segment times are rounded and often overshoot; Kaldi allows as much.
constexpr double kMaxOvershootSeconds = 0.5;
// How far two statements of one length may differ, when each tool has rounded its own.
constexpr double kAgreementSeconds = 0.1001;
// The most of a recording that is taken to have been rounded off its duration.
constexpr double kMaxRoundedOffSeconds = 0.05;

// Whether `value` is the recording's length in seconds, frames of 10 ms, milliseconds or samples.
bool IsLengthOf(const RecordingShape& recording, const std::string& value) {
  const double number = ParseFloat(value).value_or(-1);
  return std::ranges::any_of(
      std::initializer_list<int>{1, 100, 1000, recording.sample_rate}, [&](int per_second) {
        return std::abs(number / per_second - recording.seconds()) <= kAgreementSeconds;
      });
}

absl::Status Settle(const Excerpt::Doubt& doubt, const RecordingShape& recording) {
  using About = Excerpt::Doubt::About;
  if (doubt.about == About::kLength) {
    if (IsLengthOf(recording, doubt.value)) return absl::OkStatus();
    return Invalid("`", doubt.column, "` is ", doubt.value, ", but the recording lasts ",
                   recording.seconds(),
                   " s; if a part of it is meant, name the column `duration` (in seconds) or "
                   "`duration_samples`, and otherwise remove it");
  }
  if (recording.channels == 1 ||
      (doubt.about == About::kChannelCount && ParseInteger(doubt.value) == recording.channels)) {
    return absl::OkStatus();
  }
  return Invalid("`", doubt.column, "` is '", doubt.value, "', which may choose among the ",
                 recording.channels,
                 " channels; give a column `channel` that counts from 0 in its place, or remove it "
                 "to get the mean of all");
}

// The end for a row that has a duration and no other time, or nothing if the whole recording is
// meant. Such a duration often only describes the file.
absl::StatusOr<std::optional<double>> EndOfOpening(double duration, double rounding, double whole) {
  const double rest = whole - duration;
  if (rest < -kMaxOvershootSeconds && -rest >= rounding) {
    return Invalid("`duration` is ", duration, " s, but the recording ends at ", whole,
                   " s; the file is cut short, or the column has another unit, which its name can "
                   "give, as in `duration_ms`");
  }
  if (rest < std::min(rounding - 1e-9, kMaxRoundedOffSeconds)) return std::nullopt;
  if (rounding < 1 || rest >= rounding) return duration;
  return Invalid("`duration` is ", duration, ", which may be the recording's ", whole,
                 " s rounded; remove the column, or add `start` as 0 if only so much is meant");
}

// Checks a row that has both an end and a duration. The duration must be that of the segment or of
// the whole file.
absl::Status Reconcile(double duration, double rounding, const RecordingShape& recording,
                       Segment& segment) {
  const auto agrees = [&](double seconds) {
    return std::abs(seconds - duration) <= std::max(kAgreementSeconds, rounding / 2);
  };
  const double length = *segment.end - segment.start;
  // SpeechBrain counts `start` and `stop` in samples, and the duration beside them shows it.
  if (*segment.end > recording.seconds() + kMaxOvershootSeconds && length == std::floor(length) &&
      std::abs(length / recording.sample_rate - duration) <= std::min(rounding, duration / 10)) {
    segment.start /= recording.sample_rate;
    *segment.end /= recording.sample_rate;
    return absl::OkStatus();
  }
  if (agrees(length) || agrees(recording.seconds())) return absl::OkStatus();
  return Invalid("it lasts from ", segment.start, " s to ", *segment.end, " s, but `duration` is ",
                 duration,
                 " s; remove one of these columns, or give their units, as in `end_ms` and "
                 "`end_sample`");
}

}  // namespace

absl::StatusOr<Segment> Excerpt::In(const RecordingShape& recording) const {
  for (const Doubt& doubt : doubts) CAIRN_RETURN_IF_ERROR(Settle(doubt, recording));
  const int rate = recording.sample_rate;
  const double whole = recording.seconds();
  Segment segment{.start = start.value_or(Time()).InSeconds(rate)};
  if (recording.channels > 1 || !mono_has_any_channel) segment.channels = channels;
  for (const int channel : segment.channels) {
    if (channel < recording.channels) continue;
    return Invalid("channel ", channel, " is asked for, but the recording has only ",
                   recording.channels, "; `channel` counts from 0, or from A");
  }
  if (end) {
    segment.end = end->InSeconds(rate);
    if (duration) {
      CAIRN_RETURN_IF_ERROR(
          Reconcile(duration->InSeconds(rate), duration_rounding, recording, segment));
    }
  } else if (duration && start) {
    segment.end = segment.start + duration->InSeconds(rate);
  } else if (duration) {
    CAIRN_ASSIGN_OR_RETURN(segment.end,
                           EndOfOpening(duration->InSeconds(rate), duration_rounding, whole));
  }
  const double last = segment.end.value_or(whole);
  if (segment.start >= whole || last > whole + kMaxOvershootSeconds) {
    return Invalid("the utterance lasts from ", segment.start, " s to ", last,
                   " s, but the recording ends at ", whole,
                   " s; times are seconds, unless their columns are named like `start_ms` or "
                   "`start_sample`");
  }
  if (std::llround(std::min(last, whole) * rate) <= std::llround(segment.start * rate)) {
    return Invalid("there is no sample from ", segment.start, " s to ", last, " s");
  }
  return segment;
}

}  // namespace cairn::formats
