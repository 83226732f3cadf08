// Writes types and attributes as ONNX's messages, and runs ONNX's type inference on single nodes.
#include "worker/export/messages/onnx_types.h"

#include <onnx/defs/schema.h>

#include <deque>

#include "worker/export/builder.h"

namespace cairn::exporter {
namespace {

std::string ExpressionOf(const Dim& dim) { return dim.expression; }

// Shows one of our nodes to ONNX's inference function for its operator, and takes the results.
class NodeContext : public onnx::InferenceContext {
 public:
  explicit NodeContext(const Node& node)
      : node_(node), inputs_(node.inputs.size()), outputs_(node.outputs.size()) {
    for (const Attribute& it : node.attributes) WriteAttribute(it, attributes_.emplace_back());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node.inputs[i] != nullptr) WriteType(*node.inputs[i], ExpressionOf, inputs_[i]);
    }
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    for (const onnx::AttributeProto& attribute : attributes_) {
      if (attribute.name() == name) return &attribute;
    }
    return nullptr;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  size_t getNumOutputs() const override { return outputs_.size(); }
  const onnx::TypeProto* getInputType(size_t i) const override {
    return node_.in(i) ? &inputs_[i] : nullptr;
  }
  onnx::TypeProto* getOutputType(size_t i) override { return &outputs_.at(i); }

  const onnx::TensorProto* getInputData(size_t i) const override {
    constexpr size_t kLargest = 1024;
    const Tensor x = node_.in(i);
    if (!x || !x->data || x->data->size() > kLargest) return nullptr;
    onnx::TensorProto& tensor = data_.emplace_back();
    WriteTensorHeader(*x.value, tensor);
    tensor.set_raw_data(*x->data);
    return &tensor;
  }

  const onnx::TensorShapeProto* getSymbolicInput(size_t i) const override {
    const Tensor x = node_.in(i);
    if (!x || !x->shape || x.rank() != 1 || x.dim(0).fixed < 0) return nullptr;
    onnx::TensorShapeProto& sizes = sizes_.emplace_back();
    for (int64_t j = 0; j < x.dim(0).fixed; ++j) {
      auto* dim = sizes.add_dim();
      if (!x->sizes) continue;
      const Dim& size = x->sizes->at(j);
      size.expression.empty() ? dim->set_dim_value(size.fixed)
                              : dim->set_dim_param(size.expression);
    }
    return &sizes;
  }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t) const override { return nullptr; }

 private:
  const Node& node_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  std::vector<onnx::AttributeProto> attributes_;
  mutable std::deque<onnx::TensorProto> data_;
  mutable std::deque<onnx::TensorShapeProto> sizes_;
};

void ReadType(const onnx::TypeProto& type, Builder& builder, Value& value) {
  value.dtype = FromOnnxType(type.tensor_type().elem_type());
  if (!type.tensor_type().has_shape()) return;
  value.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    value.shape->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? Dim{dim.dim_value()}
                           : dim.has_dim_param()                       ? Dim{-1, dim.dim_param()}
                                                                       : builder.UnknownDim());
  }
}

}  // namespace

void WriteType(const Value& value, const std::function<std::string(const Dim&)>& name_of,
               onnx::TypeProto& type) {
  auto& tensor = *type.mutable_tensor_type();
  if (value.dtype) tensor.set_elem_type(OnnxType(*value.dtype));
  if (!value.shape) return;
  auto& shape = *tensor.mutable_shape();
  for (const Dim& size : *value.shape) {
    auto& dim = *shape.add_dim();
    if (size.fixed >= 0) {
      dim.set_dim_value(size.fixed);
    } else if (const std::string name = name_of(size); !name.empty()) {
      dim.set_dim_param(name);
    }
  }
}

void WriteTensorHeader(const Value& constant, onnx::TensorProto& tensor) {
  tensor.set_data_type(OnnxType(*constant.dtype));
  for (const Dim& dim : *constant.shape) tensor.add_dims(dim.fixed);
}

void WriteAttribute(const Attribute& attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.content)) {
    proto.set_type(Proto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&attribute.content)) {
    proto.set_type(Proto::FLOAT);
    proto.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&attribute.content)) {
    proto.set_type(Proto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&attribute.content)) {
    proto.set_type(Proto::INTS);
    for (const int64_t it : *integers) proto.add_ints(it);
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.content)) {
    proto.set_type(Proto::STRINGS);
    for (const std::string& it : *texts) proto.add_strings(it);
  } else if (const auto* serialized = std::get_if<SerializedAttribute>(&attribute.content)) {
    if (!proto.ParseFromString(serialized->bytes)) Refuse("an attribute is no AttributeProto");
  } else {
    proto.set_type(Proto::GRAPH);
  }
}

void InferTypes(Builder& builder, Node& node) {
  const int opset = builder.opsets.try_emplace(node.domain, 1).first->second;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, opset, node.domain);
  if (schema == nullptr && node.domain.empty()) {
    Refuse("opset ", opset, " has no operator ", node.op);
  }
  if (schema == nullptr || !node.Subgraphs().empty()) return;
  for (const Value* input : node.inputs) {
    if (input != nullptr && !input->dtype) return;
  }
  NodeContext context(node);
  try {
    if (schema->has_type_and_shape_inference_function()) {
      schema->GetTypeAndShapeInferenceFunction()(context);
    }
    schema->CheckInputOutputType(context);
  } catch (const std::runtime_error& error) {
    Refuse("ONNX's ", node.op, " does not take these operands: ", error.what());
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    ReadType(*context.getOutputType(i), builder, *node.outputs[i]);
  }
}

}  // namespace cairn::exporter
