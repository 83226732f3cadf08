#include "worker/export/shrinking/rounding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "base/status.h"
#include "worker/export/constants.h"

namespace cairn::exporter {
namespace {

constexpr float kLargestInt8 = 127;

std::vector<float> FloatsOf(const Value& constant) {
  std::vector<float> floats(Product(*FixedShape(constant)));
  if (constant.dtype == DType::kFloat32) {
    std::memcpy(floats.data(), constant.data->data(), constant.data->size());
    return floats;
  }
  for (int64_t i = 0; i < std::ssize(floats); ++i)
    floats[i] = static_cast<float>(ElementOf(constant, i));
  return floats;
}

// Calls `visit` with each element's index and channel.
void ForEachElement(int64_t count, int64_t channels, int64_t inner, const auto& visit) {
  for (int64_t i = 0; i < count;) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const int64_t end = i + inner; i < end; ++i) visit(i, channel);
    }
  }
}

}  // namespace

double LargestMagnitude(const Value& constant) {
  float largest = 0;
  for (const float it : FloatsOf(constant))
    largest = std::max(largest, std::isnan(it) ? INFINITY : std::abs(it));
  return largest;
}

absl::StatusOr<Rounded> ToFloat16(const Value& constant) {
  // Twice the most that rounding loses of numbers in float16's normal range.
  constexpr double kMostError = 0x1p-10;
  const std::vector<float> floats = FloatsOf(constant);
  std::string bytes(floats.size() * sizeof(_Float16), '\0');
  double squares = 0, squared_errors = 0;
  for (size_t i = 0; i < floats.size(); ++i) {
    const auto half = static_cast<_Float16>(floats[i]);
    std::memcpy(&bytes[i * sizeof(half)], &half, sizeof(half));
    if (!std::isfinite(floats[i])) continue;
    const double exact = floats[i], error = static_cast<float>(half) - exact;
    if (std::isinf(error)) return Invalid("it holds ", exact, ", which is too large for float16");
    squares += exact * exact;
    squared_errors += error * error;
  }
  if (squared_errors > kMostError * kMostError * squares)
    return Invalid("its values are too small for float16");
  return Rounded{std::make_shared<const std::string>(std::move(bytes))};
}

absl::StatusOr<Rounded> ToInt8(const Value& constant, ChannelAxes axes, bool for_products) {
  const std::vector<float> floats = FloatsOf(constant);
  if (!std::ranges::all_of(floats, [](float it) { return std::isfinite(2 * it); }))
    return Invalid("it holds infinities or NaN, which int8 cannot");
  const Ints shape = *FixedShape(constant);
  const int64_t count = std::ssize(floats);
  const int64_t channels = Product({shape.begin() + axes.first, shape.begin() + axes.end});
  const int64_t inner = Product({shape.begin() + axes.end, shape.end()});
  std::vector<float> scales(channels), previous(channels);
  ForEachElement(count, channels, inner, [&](int64_t i, int64_t channel) {
    // x86 processors without VNNI add the products of two neighbouring weights with inputs of up
    // to 255 in 16 bits, and cut off what does not fit. So the neighbours' sum must fit int8 too.
    const float sum = for_products ? std::exchange(previous[channel], floats[i]) + floats[i] : 0;
    scales[channel] = std::max({scales[channel], std::abs(floats[i]), std::abs(sum)});
  });
  for (float& scale : scales)
    scale = std::max(scale / kLargestInt8, std::numeric_limits<float>::min());
  std::string bytes(count, '\0');
  ForEachElement(count, channels, inner, [&](int64_t i, int64_t channel) {
    bytes[i] = static_cast<char>(std::lrint(floats[i] / scales[channel]));
  });
  return Rounded{std::make_shared<const std::string>(std::move(bytes)), std::move(scales)};
}

std::optional<Palette> ToPalette(const Value& constant) {
  const std::string_view data = *constant.data;
  const size_t size = formats::InfoOf(*constant.dtype).size;
  std::unordered_map<std::string_view, int16_t> known;
  std::string values, places;
  for (size_t start = 0; start < data.size(); start += size) {
    if (known.size() > std::numeric_limits<int16_t>::max()) return std::nullopt;
    const auto [entry, is_new] =
        known.try_emplace(data.substr(start, size), static_cast<int16_t>(known.size()));
    if (is_new) values += entry->first;
    places.append(reinterpret_cast<const char*>(&entry->second), sizeof(int16_t));
  }
  if (2 * (values.size() + places.size()) >= data.size()) return std::nullopt;
  return Palette{std::make_shared<const std::string>(std::move(values)),
                 std::make_shared<const std::string>(std::move(places))};
}

}  // namespace cairn::exporter
