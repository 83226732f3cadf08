#include "proto/spec/kinds/describe.h"

#include "proto/spec/kinds/kinds.h"

namespace cairn::spec {
namespace {

const char* NameOf(Type type) {
  switch (type) {
    case Type::kBool:
      return "bool";
    case Type::kInt:
      return "int";
    case Type::kFloat:
      return "float";
    case Type::kString:
      return "string";
    case Type::kChoice:
      return "choice";
    case Type::kPath:
      return "path";
    case Type::kManifest:
      return "manifest";
    case Type::kCommand:
      return "command";
    case Type::kList:
      return "list";
    case Type::kMap:
      return "map";
    case Type::kRecord:
      return "record";
    case Type::kVariant:
      return "variant";
  }
  return "";
}

const char* NameOf(Output::Form form) {
  return form == Output::Form::kFile ? "file" : form == Output::Form::kValue ? "value" : "parts";
}

void Describe(const Param& param, v1::ParamDescription& description) {
  description.set_name(param.name);
  description.set_type(NameOf(param.type));
  description.set_help(param.help);
  if (param.default_value) description.set_default_json(param.default_value->dump());
  description.set_hashed(param.hashed);
  if (param.minimum) description.set_minimum(*param.minimum);
  if (param.maximum) description.set_maximum(*param.maximum);
  for (const std::string& choice : param.choices) description.add_choices(choice);
  for (const Param& child : param.children) Describe(child, *description.add_children());
}

}  // namespace

v1::ListKindsResponse DescribeKinds() {
  v1::ListKindsResponse response;
  for (const Kind& kind : AllKinds()) {
    v1::KindDescription& description = *response.add_kinds();
    description.set_name(kind.name);
    description.set_help(kind.help);
    for (const Param& param : kind.params) Describe(param, *description.add_params());
    for (const Output& output : kind.outputs) {
      v1::OutputDescription& described = *description.add_outputs();
      described.set_name(output.name);
      described.set_form(NameOf(output.form));
      described.set_help(output.help);
    }
  }
  return response;
}

}  // namespace cairn::spec
