// ReadPickle: a small stack machine for the opcodes that torch.save uses.
#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "storage/formats/binary/bytes.h"
#include "storage/formats/checkpoints/pickle.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

constexpr int kMaxDepth = 64;
constexpr std::string_view kOrderedDictName = "collections.OrderedDict";
constexpr std::string_view kTensorName = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kParameterName = "torch._utils._rebuild_parameter";
constexpr std::string_view kDeviceName = "torch.device";
constexpr std::string_view kSizeName = "torch.Size";

// A pickle may fill a container after other objects refer to it, so objects are shared while it is
// read and copied into a tree at the end. A name is a kCall without items.
struct Object {
  PyValue value;
  std::vector<Object*> items;

  bool is(Kind kind) const { return value.is(kind); }
};

const DTypeInfo* StorageType(std::string_view name) {
  for (const DTypeInfo& info : AllDTypes()) {
    if (name == absl::StrCat("torch.", info.torch_storage)) return &info;
  }
  return nullptr;
}

bool NamesDType(std::string_view name) {
  constexpr std::string_view kRareOnes[] = {
      "uint16",          "uint32",      "uint64",          "complex32",      "qint8",
      "quint8",          "qint32",      "quint4x2",        "quint2x4",       "float8_e4m3fn",
      "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"};
  return absl::ConsumePrefix(&name, "torch.") &&
         (std::ranges::count(AllDTypes(), name, &DTypeInfo::name) > 0 ||
          std::ranges::count(kRareOnes, name) > 0);
}

std::optional<std::vector<int64_t>> Sizes(const Object& tuple) {
  if (!tuple.is(Kind::kTuple) || tuple.items.size() > 64) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Object* item : tuple.items) {
    if (!item->is(Kind::kInt) || item->value.integer < 0) return std::nullopt;
    sizes.push_back(item->value.integer);
  }
  return sizes;
}

// Makes a tensor of the arguments (("storage", type, key, device, elements), offset, shape,
// strides, ...).
std::optional<PickledTensor> TensorOf(const std::vector<Object*>& arguments) {
  if (arguments.size() < 4 || arguments[0]->items.size() != 5) return std::nullopt;
  const std::vector<Object*>& storage = arguments[0]->items;
  const DTypeInfo* dtype = StorageType(storage[1]->value.text);
  auto shape = Sizes(*arguments[2]);
  auto strides = Sizes(*arguments[3]);
  if (dtype == nullptr || !shape || !strides || shape->size() != strides->size() ||
      !storage[2]->is(Kind::kString) || storage[2]->value.text.size() > 255 ||
      !storage[4]->is(Kind::kInt) || !arguments[1]->is(Kind::kInt)) {
    return std::nullopt;
  }
  PickledTensor tensor{.type = {dtype->dtype, *std::move(shape)},
                       .storage_key = storage[2]->value.text,
                       .storage_elements = storage[4]->value.integer,
                       .offset = arguments[1]->value.integer,
                       .strides = *std::move(strides)};
  const std::optional<int64_t> bytes = tensor.type.ByteSize();
  if (!bytes || tensor.offset < 0 ||
      !TensorType{dtype->dtype, {tensor.storage_elements}}.ByteSize()) {
    return std::nullopt;
  }
  if (*bytes == 0) return tensor;
  int64_t last = tensor.offset;
  for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(tensor.type.shape[axis] - 1, tensor.strides[axis], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return std::nullopt;
    }
  }
  if (last >= tensor.storage_elements) return std::nullopt;
  return tensor;
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : in_(bytes), budget_(10'000 + 8 * bytes.size()) {}

  absl::StatusOr<Pickle> Read() {
    for (uint8_t opcode = 0; (opcode = in_.Fixed<uint8_t>()) != '.';) {
      if (!in_.failed()) CAIRN_RETURN_IF_ERROR(Step(opcode));
      if (in_.failed()) break;
    }
    const Object* root = Pop();
    if (in_.failed()) return Invalid("its pickle is cut short or damaged");
    CAIRN_ASSIGN_OR_RETURN(pickle_.root, ToTree(*root, 0));
    return std::move(pickle_);
  }

 private:
  Object* Push(PyValue value, std::vector<Object*> items = {}) {
    return stack_.emplace_back(&objects_.emplace_back(std::move(value), std::move(items)));
  }

  Object* Top() {
    if (!stack_.empty()) return stack_.back();
    in_.Fail();
    return Push({});
  }

  Object* Pop() {
    Object* top = Top();
    stack_.pop_back();
    return top;
  }

  std::vector<Object*> PopLast(size_t count) {
    if (count > stack_.size()) {
      in_.Fail();
      return {};
    }
    std::vector<Object*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Object*> PopToMark() {
    if (marks_.empty()) return PopLast(stack_.size() + 1);
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopLast(stack_.size() - mark);
  }

  void Extend(Kind kind, const std::vector<Object*>& items) {
    Object* container = Top();
    if (!container->is(kind) || (kind == Kind::kDict && items.size() % 2 != 0)) in_.Fail();
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void PushString(uint64_t size) { Push(PyValue::String(std::string(in_.Take(size)))); }

  void Recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) {
      in_.Fail();
    } else {
      stack_.push_back(found->second);
    }
  }

  absl::Status PushLong(std::string_view bytes) {
    if (bytes.size() > 8) return Invalid("its pickle holds an integer of more than 64 bits");
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    Push(PyValue::Int(value));
    return absl::OkStatus();
  }

  absl::Status PushName(std::string_view module, std::string_view member) {
    std::string name = absl::StrCat(module, ".", member);
    if (!in_.failed() && name != kOrderedDictName && name != kTensorName &&
        name != kParameterName && name != kDeviceName && name != kSizeName && !NamesDType(name) &&
        StorageType(name) == nullptr) {
      return Invalid("its pickle names ", absl::CEscape(name.substr(0, 200)),
                     ", which is not tensor data; save a state dict and plain values only");
    }
    Push({.kind = Kind::kCall, .text = std::move(name)});
    return absl::OkStatus();
  }

  absl::Status Reduce() {
    const std::vector<Object*>& arguments = Pop()->items;
    const std::string& name = Pop()->value.text;
    if (name == kOrderedDictName && arguments.empty()) {
      Push(PyValue::Dict());
    } else if ((name == kDeviceName || name == kSizeName) && !arguments.empty() &&
               arguments.size() <= 2) {
      std::vector<Object*> items;
      for (Object* argument : arguments)
        items.insert(items.end(), {&objects_.emplace_back(), argument});
      Push({.kind = Kind::kCall, .text = name}, std::move(items));
    } else if (name == kParameterName && !arguments.empty() && arguments[0]->is(Kind::kTensor)) {
      stack_.push_back(arguments[0]);
    } else if (name == kTensorName && arguments.size() > 6 && !arguments[6]->items.empty()) {
      return Invalid(
          "it has a tensor that is a conjugated or negated view; save that after "
          "`.resolve_conj().resolve_neg()`");
    } else if (auto tensor = name == kTensorName ? TensorOf(arguments) : std::nullopt) {
      Push(PyValue::Tensor(pickle_.tensors.size()));
      pickle_.tensors.push_back(*std::move(tensor));
    } else {
      return Invalid("its pickle describes a tensor or dict that cannot be");
    }
    return absl::OkStatus();
  }

  // The opcodes are those of Python's pickletools.
  absl::Status Step(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case 0x80: in_.Take(1); break;  // PROTO
      case 0x95: in_.Take(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case 'N': Push({}); break;
      case 0x88: case 0x89: Push(PyValue::Bool(opcode == 0x88)); break;
      case 'K': Push(PyValue::Int(in_.Fixed<uint8_t>())); break;
      case 'M': Push(PyValue::Int(in_.Fixed<uint16_t>())); break;
      case 'J': Push(PyValue::Int(in_.Fixed<int32_t>())); break;
      case 0x8a: return PushLong(in_.Take(in_.Fixed<uint8_t>()));
      case 'G':
        Push(PyValue::Float(std::bit_cast<double>(__builtin_bswap64(in_.Fixed<uint64_t>()))));
        break;
      case 'U': case 0x8c: PushString(in_.Fixed<uint8_t>()); break;
      case 'T': case 'X': PushString(in_.Fixed<uint32_t>()); break;
      case ']': Push(PyValue::List()); break;
      case '}': Push(PyValue::Dict()); break;
      case ')': Push(PyValue::Tuple({})); break;
      case 't': Push(PyValue::Tuple({}), PopToMark()); break;
      case 0x85: case 0x86: case 0x87: Push(PyValue::Tuple({}), PopLast(opcode - 0x84)); break;
      case 'a': Extend(Kind::kList, PopLast(1)); break;
      case 'e': Extend(Kind::kList, PopToMark()); break;
      case 's': Extend(Kind::kDict, PopLast(2)); break;
      case 'u': Extend(Kind::kDict, PopToMark()); break;
      case 'q': memo_[in_.Fixed<uint8_t>()] = Top(); break;
      case 'r': memo_[in_.Fixed<uint32_t>()] = Top(); break;
      case 0x94: memo_.insert_or_assign(memo_.size(), Top()); break;
      case 'h': Recall(in_.Fixed<uint8_t>()); break;
      case 'j': Recall(in_.Fixed<uint32_t>()); break;
      case 'c': { const std::string_view module = in_.Line(); return PushName(module, in_.Line()); }
      case 0x93: { const Object* member = Pop(); return PushName(Pop()->value.text, member->value.text); }
      case 'Q': break;  // BINPERSID: the tuple goes on standing for its storage.
      case 'R': return Reduce();
      case 'b': Pop(); break;  // BUILD: a state dict's _metadata, which loading does without.
      default:
        return Invalid(absl::StrFormat("its pickle has the opcode 0x%02x, which tensor data never needs", opcode));
    }
    // clang-format on
    return absl::OkStatus();
  }

  absl::StatusOr<PyValue> ToTree(const Object& object, int depth) {
    // The memo lets a few bytes stand for a cycle, or for a tree of any size.
    budget_ -= 1 + static_cast<int64_t>(object.value.text.size() / 64);
    if (depth > kMaxDepth || budget_ < 0) return Invalid("its pickle is nested without end");
    if (object.is(Kind::kCall) && object.items.empty() && !NamesDType(object.value.text)) {
      return Invalid("its pickle holds ", object.value.text, " as a value");
    }
    PyValue value = object.value;
    for (const Object* item : object.items) {
      CAIRN_ASSIGN_OR_RETURN(value.items.emplace_back(), ToTree(*item, depth + 1));
    }
    return value;
  }

  ByteReader in_;  // Its failure also stands for a stack that ran empty.
  int64_t budget_;
  std::deque<Object> objects_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, Object*> memo_;
  Pickle pickle_;
};

}  // namespace

absl::StatusOr<Pickle> ReadPickle(std::string_view bytes) { return Reader(bytes).Read(); }

}  // namespace cairn::formats
