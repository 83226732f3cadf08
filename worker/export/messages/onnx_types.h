// Between our graphs and ONNX's messages. Its headers are slow to compile, so few files include it.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "worker/export/model.h"

namespace cairn::exporter {

// `name_of` gives a varying size's name, or an empty one.
void WriteType(const Value& value, const std::function<std::string(const Dim&)>& name_of,
               onnx::TypeProto& type);
void WriteTensorHeader(const Value& constant, onnx::TensorProto& tensor);
void WriteAttribute(const Attribute& attribute,
                    onnx::AttributeProto& proto);  // Not a graph's body.

}  // namespace cairn::exporter
