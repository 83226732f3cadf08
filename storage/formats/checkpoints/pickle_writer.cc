// WritePickle: writes values and tensors in the form that torch.load expects.
#include <bit>

#include "absl/strings/str_cat.h"
#include "storage/formats/binary/bytes.h"
#include "storage/formats/checkpoints/pickle.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

class Writer {
 public:
  explicit Writer(const std::vector<TensorType>& tensors) : tensors_(tensors) {}

  std::string Finish(const PyValue& root) {
    out_ = "\x80\x02";
    Write(root);
    return std::move(out_) + ".";
  }

 private:
  void WriteInt(int64_t value) {
    if (value == static_cast<int32_t>(value)) {
      out_ += 'J';
      AppendNumber<int32_t>(value, out_);
    } else {
      out_ += "\x8a\x08";
      AppendNumber(value, out_);
    }
  }

  void WriteString(std::string_view text) {
    out_ += 'X';
    AppendNumber<uint32_t>(text.size(), out_);
    out_ += text;
  }

  void WriteItems(std::string_view open, const PyValue& value, char close) {
    out_ += open;
    for (const PyValue& item : value.items) Write(item);
    out_ += close;
  }

  void WriteTensor(int64_t index) {
    const TensorType& type = tensors_.at(index);
    std::vector<int64_t> strides(type.shape.size());
    int64_t elements = 1;
    for (size_t axis = strides.size(); axis-- > 0;) {
      strides[axis] = elements;
      elements *= type.shape[axis];
    }
    out_ += "ctorch._utils\n_rebuild_tensor_v2\n((";
    WriteString("storage");
    absl::StrAppend(&out_, "ctorch\n", InfoOf(type.dtype).torch_storage, "\n");
    WriteString(absl::StrCat(index));
    WriteString("cpu");
    WriteInt(elements);
    out_ += "tQ";
    WriteInt(0);
    for (const std::vector<int64_t>& sizes : {type.shape, strides}) {
      out_ += '(';
      for (const int64_t size : sizes) WriteInt(size);
      out_ += 't';
    }
    out_ += '\x89';  // requires_grad is False, and there are no hooks.
    out_ += "ccollections\nOrderedDict\n)RtR";
  }

  void WriteCall(const PyValue& call) {
    const size_t dot = call.text.rfind('.');
    absl::StrAppend(&out_, "c", call.text.substr(0, dot), "\n", call.text.substr(dot + 1), "\n");
    if (call.items.empty()) return;
    out_ += '(';
    for (size_t i = 1; i < call.items.size(); i += 2) Write(call.items[i]);
    out_ += "tR";
  }

  void Write(const PyValue& value) {
    switch (value.kind) {
      case Kind::kNone:
        out_ += 'N';
        break;
      case Kind::kBool:
        out_ += value.integer != 0 ? '\x88' : '\x89';
        break;
      case Kind::kInt:
        return WriteInt(value.integer);
      case Kind::kFloat:
        out_ += 'G';
        return AppendNumber(__builtin_bswap64(std::bit_cast<uint64_t>(value.real)), out_);
      case Kind::kString:
        return WriteString(value.text);
      case Kind::kList:
        return WriteItems("](", value, 'e');
      case Kind::kTuple:
        return WriteItems("(", value, 't');
      case Kind::kDict:
        return WriteItems("}(", value, 'u');
      case Kind::kTensor:
        return WriteTensor(value.integer);
      case Kind::kCall:
        return WriteCall(value);
    }
  }

  const std::vector<TensorType>& tensors_;
  std::string out_;
};

}  // namespace

std::string WritePickle(const PyValue& root, const std::vector<TensorType>& tensors) {
  return Writer(tensors).Finish(root);
}

}  // namespace cairn::formats
