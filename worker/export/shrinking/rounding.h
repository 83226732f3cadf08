// The smaller forms of one float constant.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/export/model.h"

namespace cairn::exporter {

// The axes from `first` to before `end`. The elements that have the same indices on these axes are
// called a channel, and share one scale.
struct ChannelAxes {
  int first = 0;
  int end = 1;
};

struct Rounded {
  graph::Bytes numbers;
  std::vector<float> scales;  // For int8, by channel. An element is its number times its scale.
};

double LargestMagnitude(const Value& constant);  // Infinite if an element is not finite.

// An error says why the type cannot hold the constant.
absl::StatusOr<Rounded> ToFloat16(const Value& constant);
// `for_products` leaves the room that an integer product needs on any processor.
absl::StatusOr<Rounded> ToInt8(const Value& constant, ChannelAxes axes, bool for_products);

// A float64 constant without any loss: each element is one of the `values`, at its int16 place.
struct Palette {
  graph::Bytes values;
  graph::Bytes places;
};
// Gives nothing unless the palette saves more than half of the bytes, as it does for the matrix of
// a Fourier transform.
std::optional<Palette> ToPalette(const Value& constant);

}  // namespace cairn::exporter
