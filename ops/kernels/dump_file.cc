#include "ops/kernels/dump_file.h"

#include <cstring>
#include <utility>

#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

constexpr std::string_view kHeader = "NativeOp_dump";

uint64_t ElementSize(std::string_view dtype) {
  static constexpr std::pair<std::string_view, uint64_t> kSizes[] = {
      {"bool", 1},  {"int8", 1},   {"uint8", 1},   {"int16", 2}, {"uint16", 2}, {"float16", 2},
      {"int32", 4}, {"uint32", 4}, {"float32", 4}, {"int64", 8}, {"uint64", 8}, {"float64", 8}};
  for (const auto& [name, size] : kSizes) {
    if (name == dtype) return size;
  }
  Refuse("its element type is not one of NumPy's integer, float or bool types");
}

void RequireConsistent(const Dump& dump) {
  uint64_t bytes = ElementSize(dump.dtype);
  for (const int64_t extent : dump.shape) {
    Require(extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes),
            "its shape is too large");
  }
  Require(bytes == dump.data.size(), "its shape needs ", bytes, " bytes but it has ",
          dump.data.size());
}

std::string_view Take(std::string_view& rest, uint64_t count) {
  Require(count <= rest.size(), "it is cut short");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

uint64_t TakeNumber(std::string_view& rest) {
  uint64_t number = 0;
  std::memcpy(&number, Take(rest, sizeof number).data(), sizeof number);
  return number;
}

std::string_view TakeString(std::string_view& rest) { return Take(rest, TakeNumber(rest)); }

void AppendNumber(uint64_t number, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void AppendString(std::string_view text, std::string& bytes) {
  AppendNumber(text.size(), bytes);
  bytes += text;
}

}  // namespace

Dump ParseDump(std::string_view bytes) {
  std::string header;
  AppendString(kHeader, header);
  Require(bytes.starts_with(header), "it does not begin with ", kHeader);
  bytes.remove_prefix(header.size());
  Dump dump{.dtype = std::string(TakeString(bytes))};
  if (dump.dtype == "float") dump.dtype = "float32";
  if (dump.dtype == "double") dump.dtype = "float64";
  const uint64_t element_size = TakeNumber(bytes);
  Require(element_size == ElementSize(dump.dtype), "its element size is ", element_size,
          ", which does not fit ", dump.dtype);
  for (uint64_t rank = TakeNumber(bytes); rank > 0; --rank) dump.shape.push_back(TakeNumber(bytes));
  dump.data = TakeString(bytes);
  RequireConsistent(dump);
  Require(bytes.empty(), "it has ", bytes.size(), " bytes after its data");
  return dump;
}

std::string SerializeDump(const Dump& dump) {
  RequireConsistent(dump);
  std::string bytes;
  AppendString(kHeader, bytes);
  AppendString(dump.dtype == "float32" ? "float" : dump.dtype, bytes);
  AppendNumber(ElementSize(dump.dtype), bytes);
  AppendNumber(dump.shape.size(), bytes);
  for (const int64_t extent : dump.shape) AppendNumber(extent, bytes);
  AppendString(dump.data, bytes);
  return bytes;
}

}  // namespace cairn::ops
