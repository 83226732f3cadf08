#include "proto/spec/schema.h"

#include <algorithm>
#include <utility>

namespace cairn::spec {
namespace {

Param Make(Type type, std::string name, std::string help, std::vector<Param> children = {}) {
  return {.name = std::move(name),
          .type = type,
          .help = std::move(help),
          .children = std::move(children)};
}

}  // namespace

Param Param::Default(Json value) && {
  default_value = std::move(value);
  return std::move(*this);
}

Param Param::Optional() && { return std::move(*this).Default(nullptr); }

Param Param::Unhashed() && {
  hashed = false;
  return std::move(*this);
}

Param Param::ManifestWith(std::string other) && {
  manifest_with = std::move(other);
  return std::move(*this);
}

Param Param::AtLeast(double value) && {
  minimum = value;
  return std::move(*this);
}

Param Param::AtMost(double value) && {
  maximum = value;
  return std::move(*this);
}

Param Bool(std::string name, std::string help) {
  return Make(Type::kBool, std::move(name), std::move(help));
}

Param Int(std::string name, std::string help) {
  return Make(Type::kInt, std::move(name), std::move(help));
}

Param Float(std::string name, std::string help) {
  return Make(Type::kFloat, std::move(name), std::move(help));
}

Param String(std::string name, std::string help) {
  return Make(Type::kString, std::move(name), std::move(help));
}

Param Path(std::string name, std::string help) {
  return Make(Type::kPath, std::move(name), std::move(help));
}

Param Manifest(std::string name, std::string help) {
  return Make(Type::kManifest, std::move(name), std::move(help));
}

Param Command(std::string name, std::string help) {
  return Make(Type::kCommand, std::move(name), std::move(help));
}

Param Choice(std::string name, std::string help, std::vector<std::string> choices) {
  Param param = Make(Type::kChoice, std::move(name), std::move(help));
  param.choices = std::move(choices);
  return param;
}

Param List(std::string name, std::string help, Param element) {
  return Make(Type::kList, std::move(name), std::move(help), {std::move(element)});
}

Param Map(std::string name, std::string help, Param element) {
  return Make(Type::kMap, std::move(name), std::move(help), {std::move(element)});
}

Param Record(std::string name, std::string help, std::vector<Param> fields) {
  Param param = Make(Type::kRecord, std::move(name), std::move(help), std::move(fields));
  if (std::ranges::all_of(param.children,
                          [](const Param& field) { return field.default_value.has_value(); })) {
    param.default_value = Json::object();
  }
  return param;
}

Param Variant(std::string name, std::string help, std::vector<Param> records) {
  return Make(Type::kVariant, std::move(name), std::move(help), std::move(records));
}

Output FileOutput(std::string name, std::string path, std::string help) {
  return {std::move(name), Output::Form::kFile, std::move(help), std::move(path)};
}

Output ValueOutput(std::string name, std::string help) {
  return {std::move(name), Output::Form::kValue, std::move(help)};
}

Output PartsOutput(std::string name, std::string help) {
  return {std::move(name), Output::Form::kParts, std::move(help)};
}

}  // namespace cairn::spec
