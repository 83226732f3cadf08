#include "worker/export/constants.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

namespace cairn::exporter {
namespace {

using graph::Bytes;

template <typename T>
T Load(const char* data, int64_t index) {
  T element;
  std::memcpy(&element, data + index * sizeof(T), sizeof(T));
  return element;
}

template <typename T>
void Store(char* data, int64_t index, T element) {
  std::memcpy(data + index * sizeof(T), &element, sizeof(T));
}

// Rounds to the nearest, and a tie to the even one.
uint16_t ToBFloat16(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  return std::isnan(number) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

int64_t ToInteger(Real number) {
  return std::abs(number) < 0x1p63L ? static_cast<int64_t>(number)
         : number > 0               ? INT64_MAX
                                    : INT64_MIN;
}

Bytes Share(std::string bytes) { return std::make_shared<const std::string>(std::move(bytes)); }

// The steps through `shape` when it is broadcast to `rank` axes.
Ints StridesOf(const Ints& shape, size_t rank) {
  Ints strides(rank, 0);
  int64_t stride = 1;
  for (size_t i = 1; i <= shape.size(); ++i) {
    if (shape[shape.size() - i] != 1) strides[rank - i] = stride;
    stride *= shape[shape.size() - i];
  }
  return strides;
}

// Where element number `index` of a row-major tensor of `shape` lies in data with these strides.
int64_t PlaceOf(int64_t index, const Ints& shape, const Ints& strides) {
  int64_t place = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index > 0; index /= shape[axis]) {
    place += index % shape[axis] * strides[axis];
  }
  return place;
}

// Copies a strided view into dense memory. It works in square tiles, which keeps a transposition
// within the cache; transposing weights takes most of the time here.
template <typename T>
void CopyStrided(const char* from, const Ints& shape, const Ints& strides, char* to) {
  constexpr int64_t kTile = 16;
  const int64_t width = shape.back(), rows = Product(shape) / width, step = strides.back();
  int64_t starts[kTile];
  for (int64_t top = 0; top < rows; top += kTile) {
    const int64_t height = std::min(kTile, rows - top);
    for (int64_t i = 0; i < height; ++i) starts[i] = PlaceOf((top + i) * width, shape, strides);
    for (int64_t left = 0; left < width; left += kTile) {
      const int64_t right = std::min(left + kTile, width);
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t j = left; j < right; ++j) {
          Store(to, (top + i) * width + j, Load<T>(from, starts[i] + j * step));
        }
      }
    }
  }
}

Bytes Strided(const Value& x, const Ints& shape, const Ints& strides, int64_t offset) {
  if (shape.empty()) return x.data;
  const int size = formats::InfoOf(*x.dtype).size;
  std::string result(Product(shape) * size, '\0');
  const auto copy = size == 1   ? CopyStrided<uint8_t>
                    : size == 2 ? CopyStrided<uint16_t>
                    : size == 4 ? CopyStrided<uint32_t>
                                : CopyStrided<uint64_t>;
  copy(x.data->data() + offset * size, shape, strides, result.data());
  return Share(std::move(result));
}

Bytes Slice(const Node& node, const Ints& shape) {
  const Ints whole = *FixedShape(*node.inputs[0]);
  const Ints starts = IntegersOf(*node.inputs[1]), axes = IntegersOf(*node.inputs[3]);
  const Ints steps = node.in(4) ? IntegersOf(*node.inputs[4]) : Ints(axes.size(), 1);
  Ints strides = StridesOf(whole, whole.size());
  int64_t offset = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = node.in(0).Axis(axes[i]);
    const int64_t start = starts[i] < 0 ? starts[i] + whole[axis] : starts[i];
    offset += std::clamp<int64_t>(start, 0, whole[axis] - 1) * strides[axis];
    strides[axis] *= shape[axis] > 1 ? steps[i] : 0;
  }
  return Strided(*node.inputs[0], shape, strides, offset);
}

Bytes Concat(const Node& node, int64_t rows) {
  std::string result;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value* part : node.inputs) {
      const size_t width = part->data->size() / rows;
      result.append(*part->data, row * width, width);
    }
  }
  return Share(std::move(result));
}

Bytes Gather(const Node& node, int64_t rows, int64_t size) {
  const std::string& data = *node.inputs[0]->data;
  const Ints indices = IntegersOf(*node.inputs[1]);
  std::string result;
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t index : indices) {
      if (index < -size || index >= size) return nullptr;
      const size_t width = data.size() / rows / size;
      result.append(data, (row * size + (index + size) % size) * width, width);
    }
  }
  return Share(std::move(result));
}

Bytes Elementwise(const Node& node, const Ints& shape) {
  using Function = Real (*)(const Real*);
  static const std::map<std::string_view, Function> functions = {
      {"Abs", [](const Real* x) { return std::abs(x[0]); }},
      {"Add", [](const Real* x) { return x[0] + x[1]; }},
      {"And", [](const Real* x) -> Real { return x[0] != 0 && x[1] != 0; }},
      {"Cast", [](const Real* x) { return x[0]; }},
      {"Ceil", [](const Real* x) { return std::ceil(x[0]); }},
      {"Cos", [](const Real* x) { return std::cos(x[0]); }},
      {"Div", [](const Real* x) { return x[0] / x[1]; }},
      {"Equal", [](const Real* x) -> Real { return x[0] == x[1]; }},
      {"Exp", [](const Real* x) { return std::exp(x[0]); }},
      {"Floor", [](const Real* x) { return std::floor(x[0]); }},
      {"Greater", [](const Real* x) -> Real { return x[0] > x[1]; }},
      {"GreaterOrEqual", [](const Real* x) -> Real { return x[0] >= x[1]; }},
      {"Less", [](const Real* x) -> Real { return x[0] < x[1]; }},
      {"LessOrEqual", [](const Real* x) -> Real { return x[0] <= x[1]; }},
      {"Log", [](const Real* x) { return std::log(x[0]); }},
      {"Max", [](const Real* x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); }},
      {"Min", [](const Real* x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); }},
      {"Mod", [](const Real* x) { return x[0] - std::floor(x[0] / x[1]) * x[1]; }},
      {"Mul", [](const Real* x) { return x[0] * x[1]; }},
      {"Neg", [](const Real* x) { return -x[0]; }},
      {"Not", [](const Real* x) -> Real { return x[0] == 0; }},
      {"Or", [](const Real* x) -> Real { return x[0] != 0 || x[1] != 0; }},
      {"Pow", [](const Real* x) { return std::pow(x[0], x[1]); }},
      {"Reciprocal", [](const Real* x) { return 1 / x[0]; }},
      {"Sin", [](const Real* x) { return std::sin(x[0]); }},
      {"Sqrt", [](const Real* x) { return std::sqrt(x[0]); }},
      {"Sub", [](const Real* x) { return x[0] - x[1]; }},
      {"Where", [](const Real* x) { return x[0] != 0 ? x[1] : x[2]; }}};
  const auto found = functions.find(node.op);
  if (found == functions.end() || node.inputs.size() > 3 || node.Get<int64_t>("fmod", 0) != 0) {
    return nullptr;
  }
  std::vector<Ints> strides;  // Empty for an input that is not broadcast.
  for (const Value* input : node.inputs) {
    const Ints own = *FixedShape(*input);
    strides.push_back(own == shape ? Ints() : StridesOf(own, shape.size()));
  }
  const DType dtype = node.out().dtype();
  bool overflows = false;
  const Bytes result = Encode(dtype, Product(shape), [&](int64_t index) {
    Real operands[3] = {};
    for (size_t i = 0; i < strides.size(); ++i) {
      const int64_t place = strides[i].empty() ? index : PlaceOf(index, shape, strides[i]);
      operands[i] = ElementOf(*node.inputs[i], place);
    }
    const Real element = found->second(operands);
    overflows |= !(element >= -0x1p63L && element < 0x1p63L);
    return element;
  });
  // An integer result beyond int64, or of a division by zero, is left to the runtime.
  return overflows && !IsFloat(dtype) && dtype != DType::kBool ? nullptr : result;
}

}  // namespace

std::optional<Ints> FixedShape(const Value& value) {
  if (!value.shape) return std::nullopt;
  Ints sizes;
  for (const Dim& dim : *value.shape) {
    if (dim.fixed < 0) return std::nullopt;
    sizes.push_back(dim.fixed);
  }
  return sizes;
}

int64_t Product(const Ints& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

Real ElementOf(const Value& constant, int64_t index) {
  const char* data = constant.data->data();
  switch (*constant.dtype) {
    case DType::kFloat32:
      return Load<float>(data, index);
    case DType::kFloat64:
      return Load<double>(data, index);
    case DType::kFloat16:
      return static_cast<float>(Load<_Float16>(data, index));
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{Load<uint16_t>(data, index)} << 16);
    case DType::kInt64:
      return Load<int64_t>(data, index);
    case DType::kInt32:
      return Load<int32_t>(data, index);
    case DType::kInt16:
      return Load<int16_t>(data, index);
    case DType::kInt8:
      return Load<int8_t>(data, index);
    default:
      return Load<uint8_t>(data, index);
  }
}

Ints IntegersOf(const Value& constant) {
  Ints elements(Product(*FixedShape(constant)));
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = ToInteger(ElementOf(constant, i));
  return elements;
}

Bytes Encode(DType dtype, int64_t count, const std::function<Real(int64_t)>& element) {
  std::string bytes(count * formats::InfoOf(dtype).size, '\0');
  char* data = bytes.data();
  for (int64_t i = 0; i < count; ++i) {
    const Real x = element(i);
    switch (dtype) {
      case DType::kFloat32:
        Store(data, i, static_cast<float>(x));
        break;
      case DType::kFloat64:
        Store(data, i, static_cast<double>(x));
        break;
      case DType::kFloat16:
        Store(data, i, static_cast<_Float16>(static_cast<float>(x)));
        break;
      case DType::kBFloat16:
        Store(data, i, ToBFloat16(static_cast<float>(x)));
        break;
      case DType::kInt64:
        Store(data, i, ToInteger(x));
        break;
      case DType::kInt32:
        Store(data, i, static_cast<int32_t>(ToInteger(x)));
        break;
      case DType::kInt16:
        Store(data, i, static_cast<int16_t>(ToInteger(x)));
        break;
      case DType::kBool:
        Store(data, i, x != 0);
        break;
      default:
        Store(data, i, static_cast<uint8_t>(ToInteger(x)));
    }
  }
  return Share(std::move(bytes));
}

Bytes Evaluate(const Node& node) {
  const std::optional<Ints> fixed = FixedShape(*node.outputs[0]);
  if (!fixed || node.inputs.empty() || node.op.starts_with("Random")) return nullptr;
  const Ints& shape = *fixed;
  if (Product(shape) == 0) return Share("");
  const Value& x = *node.inputs[0];
  const Ints own = *FixedShape(x);
  const std::string& op = node.op;
  if (op == "Reshape" || op == "Squeeze" || op == "Unsqueeze" || op == "Identity") return x.data;
  if (op == "Expand") return Strided(x, shape, StridesOf(own, shape.size()), 0);
  if (op == "Slice") return Slice(node, shape);
  if (op == "Transpose") {
    const Ints before = StridesOf(own, own.size());
    Ints strides;
    for (const int64_t axis : node.Get<Ints>("perm", {})) strides.push_back(before[axis]);
    return Strided(x, shape, strides, 0);
  }
  if (op == "Concat" || op == "Gather") {
    const int axis = node.in(0).Axis(node.Get<int64_t>("axis", 0));
    const int64_t rows = Product({own.begin(), own.begin() + axis});
    return op == "Concat" ? Concat(node, rows) : Gather(node, rows, own[axis]);
  }
  if (op == "Range") {
    return Encode(*x.dtype, shape[0],
                  [&](int64_t i) { return ElementOf(x, 0) + i * ElementOf(*node.inputs[2], 0); });
  }
  return Elementwise(node, shape);
}

}  // namespace cairn::exporter
