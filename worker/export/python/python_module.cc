// The converter as the Python module that cairn.export wraps. Only that package uses it.
#include "absl/cleanup/cleanup.h"
#include "absl/strings/cord.h"
#include "worker/export/call.h"
#include "worker/export/export.h"
#include "worker/export/python/python_functions.h"
#include "worker/export/shrinking/small_weights.h"

namespace cairn::exporter {
namespace {

using python::Bytes;
using python::FromPython;
using python::Object;
using python::ToPython;
using python::Tuple;
using Dict = std::map<std::string, Object>;
using List = std::vector<Object>;
using SharedBuilder = std::shared_ptr<Builder>;

// Python's `Refusal`. Its second argument lists the unsupported operators, if they are the cause.
PyObject* refusal = nullptr;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const std::string operators(status.GetPayload(kUnsupportedPayload).value_or(absl::Cord()));
  PyErr_SetObject(refusal, Tuple(status.message(), operators).get());
  throw python::Raised();
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// A tensor that Python holds, for as long as it likes.
struct HeldTensor {
  Tensor tensor;
  SharedBuilder owner;

  Value* operator->() const { return tensor.value; }
  Tensor In(const Builder& builder) const {
    if (owner.get() != &builder)
      Refuse("'", tensor->name, "' belongs to another graph; make it anew in each call");
    return tensor;
  }
};

// A call that Python holds. It is null once its converter has returned.
struct HeldCall {
  Call* call;

  Call* operator->() const {
    if (call == nullptr) throw std::logic_error("a built-in converter was kept beyond its call");
    return call;
  }
};

Object Hold(Tensor tensor) {
  return tensor ? ToPython(HeldTensor{tensor, tensor.builder().shared_from_this()}) : Object();
}

List Hold(const Tensors& tensors) {
  List all;
  for (const Tensor it : tensors) all.push_back(Hold(it));
  return all;
}

Tensors ReadTensors(const Builder& builder, const Object& objects) {
  Tensors all;
  for (const auto& it : FromPython<std::vector<std::optional<HeldTensor>>>(objects))
    all.push_back(it ? it->In(builder) : Tensor());
  return all;
}

DType DTypeNamed(const std::string& name) {
  for (const formats::DTypeInfo& info : formats::AllDTypes()) {
    if (info.name == name) return info.dtype;
  }
  Refuse("the type ", name, " is not supported");
}

Object ShapeObject(const Shape& shape) {
  List sizes;
  for (const Dim& dim : shape)
    sizes.push_back(dim.fixed >= 0 ? ToPython(dim.fixed) : ToPython(dim.expression));
  return Object(PyList_AsTuple(ToPython(sizes).get()));
}

Shape ReadShape(Builder& builder, const List& sizes) {
  Shape shape;
  for (const Object& size : sizes) {
    shape.push_back(size.is_none()                ? builder.UnknownDim()
                    : PyUnicode_Check(size.get()) ? Dim{-1, FromPython<std::string>(size)}
                                                  : Dim{FromPython<int64_t>(size)});
  }
  return shape;
}

Object ArgumentObject(const Argument& argument) {
  const auto convert = []<typename T>(const T& content) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return Object();
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return Hold(content);
    } else if constexpr (std::is_same_v<T, DType>) {
      return python::Imported("torch", std::string(formats::InfoOf(content).name).c_str());
    } else if constexpr (std::is_same_v<T, Argument::List>) {
      List items;
      for (const Argument& item : content) items.push_back(ArgumentObject(item));
      return ToPython(items);
    } else {
      return ToPython(content);
    }
  };
  return std::visit(convert, argument.content);
}

Argument ReadArgument(const Builder& builder, const Object& object) {
  if (object.is_none()) return {};
  if (python::Instance<HeldTensor>::Is(object)) return {FromPython<HeldTensor>(object).In(builder)};
  if (PyBool_Check(object.get())) return {FromPython<bool>(object)};
  if (PyLong_Check(object.get())) return {FromPython<int64_t>(object)};
  if (PyFloat_Check(object.get())) return {FromPython<double>(object)};
  const auto text = FromPython<std::string>(Object(PyObject_Str(object.get())));
  if (PyUnicode_Check(object.get())) return {text};
  if (text.starts_with("torch.")) return {DTypeNamed(text.substr(text.find('.') + 1))};
  Argument::List items;
  for (const Object& item : FromPython<List>(object)) items.push_back(ReadArgument(builder, item));
  return {items};
}

// `choose` converts a call and returns its results, or returns None to leave it to the table, or
// returns a text that says why it cannot be converted.
class PythonDispatcher : public Dispatcher {
 public:
  explicit PythonDispatcher(const Object& choose) : choose_(choose) {}

  Converter Fallback(Call&, Converter found) const override {
    return [this, found = std::move(found)](Call& call) -> Results {
      const Object held = ToPython(HeldCall{&call});
      const absl::Cleanup expire = [&] { python::Instance<HeldCall>::In(held).call = nullptr; };
      const Object results = python::Invoke(choose_, held);
      if (PyUnicode_Check(results.get())) Refuse(FromPython<std::string>(results));
      if (!results.is_none()) return ReadTensors(call.builder, results);
      if (!found) Refuse("it has no converter");
      return found(call);
    };
  }

 private:
  Object choose_;
};

Options ReadOptions(const Dict& given) {
  Options options;
  const auto read = [&]<typename T>(const char* name, T& field) {
    if (given.contains(name)) field = FromPython<T>(given.at(name));
  };
  read("opset", options.opset);
  read("other_opsets", options.other_opsets);
  read("input_names", options.input_names);
  read("output_names", options.output_names);
  read("input_axes", options.input_axes);
  read("guards", options.guards);
  read("optimize", options.optimize);
  read("remove_unused", options.passes.remove_unused);
  read("remove_identity", options.passes.remove_identity);
  read("constant_folding", options.passes.constant_folding);
  read("remove_duplicates", options.passes.remove_duplicates);
  read("patterns", options.passes.patterns);
  read("max_iterations", options.passes.max_iterations);
  read("allow_untyped_output", options.allow_untyped_output);
  read("module_functions", options.module_functions);
  read("operator_functions", options.operator_functions);
  read("embed_below", options.functions.embed_below);
  read("merge_allowed", options.functions.merge_allowed);
  read("rename_allowed", options.functions.rename_allowed);
  read("stop_at", options.stop_at);
  return options;
}

Exported ConvertWith(const Object& choose, const Object& on_node, const Dict& settings,
                     const std::function<absl::StatusOr<Exported>(const Options&)>& convert) {
  Options options = ReadOptions(settings);
  const PythonDispatcher dispatcher(choose);
  if (!choose.is_none()) options.dispatcher = &dispatcher;
  if (!on_node.is_none()) {
    options.on_node = [&](size_t done, size_t total, const graph::Node& node) {
      python::Invoke(on_node, done, total, node.op, node.scope);
    };
  }
  return Checked(convert(options));
}

Exported ConvertFile(const std::string& path, const Object& choose, const Object& on_node,
                     const Dict& settings) {
  return ConvertWith(choose, on_node, settings, [&](const Options& options) {
    return Convert(Checked(graph::ReadPt2(path)), options);
  });
}

// Each of `files` is a path and its condition, and each of `required` a condition and its message.
Exported ConvertFiles(const std::vector<std::vector<std::string>>& files,
                      const std::vector<std::vector<std::string>>& required, const Object& choose,
                      const Object& on_node, const Dict& settings) {
  std::vector<Branch> branches;
  branches.reserve(files.size());
  for (const auto& it : files)
    branches.push_back({[&it] { return graph::ReadPt2(it.at(0)); }, it.at(1)});
  std::vector<Requirement> requirements;
  requirements.reserve(required.size());
  for (const auto& it : required) requirements.push_back({it.at(0), it.at(1)});
  return ConvertWith(choose, on_node, settings, [&](const Options& options) {
    return ConvertBranches(branches, requirements, options);
  });
}

Dict ReportObject(const Report& report) {
  std::vector<Dict> passes;
  passes.reserve(report.passes.size());
  for (const PassRecord& it : report.passes) {
    passes.push_back({{"pattern", ToPython(it.name)},
                      {"iteration", ToPython(it.iteration)},
                      {"instances", ToPython(it.matches)},
                      {"added", ToPython(it.added)},
                      {"removed", ToPython(it.removed)},
                      {"time_in", ToPython(it.seconds)}});
  }
  return {{"aten", ToPython(report.operators)},
          {"optimization", ToPython(passes)},
          {"guards", ToPython(report.guards)},
          {"dropped_updates", ToPython(report.dropped_updates)},
          {"nodes", ToPython(report.nodes)},
          {"time_convert", ToPython(report.convert_seconds)},
          {"time_optimize", ToPython(report.optimize_seconds)}};
}

// (model, [(name, type, shape, bytes)...])
Object SerializedObject(const Serialized& serialized) {
  List tensors;
  for (const Initializer& it : serialized.tensors)
    tensors.push_back(Tuple(it.name, OnnxType(it.type.dtype), it.type.shape, Bytes{*it.data}));
  return Tuple(Bytes{serialized.model}, tensors);
}

// (bytes before, bytes after, integer products, {weight: why it stays})
Object Shrink(Exported model, const std::string& type, const std::vector<std::string>& kept,
              const std::vector<std::string>& tables) {
  const ShrinkReport it = Checked(ShrinkWeights(model, {DTypeNamed(type), kept, tables}));
  return Tuple(it.bytes_before, it.bytes_after, it.integer_products, it.unfit);
}

void BindValue(const python::Scope& module) {
  module.NewClass<HeldTensor>("_cairn_export.Value")
      .Property("name", [](const HeldTensor& x) { return x->name; })
      .Property("is_complex", [](const HeldTensor& x) { return x.tensor.imaginary != nullptr; })
      .Property("data",
                [](const HeldTensor& x) { return x->data ? ToPython(Bytes{*x->data}) : Object(); })
      .Property(
          "type", [](const HeldTensor& x) { return x->dtype ? OnnxType(*x->dtype) : 0; },
          [](const HeldTensor& x, int type) { x->dtype = FromOnnxType(type); })
      .Property(
          "shape", [](const HeldTensor& x) { return x->shape ? ShapeObject(*x->shape) : Object(); },
          [](const HeldTensor& x, const List& sizes) { x->shape = ReadShape(*x.owner, sizes); });
}

void BindBuilder(const python::Scope& module) {
  module.NewClass<SharedBuilder>("_cairn_export.Builder")
      .Property(
          "opsets", [](const SharedBuilder& b) { return b->opsets; },
          [](const SharedBuilder& b, const std::map<std::string, int>& all) { b->opsets = all; })
      .Method("find",
              [](const SharedBuilder& b, const std::string& name) { return Hold(b->Find(name)); })
      .Method("rename", [](const SharedBuilder& b, const HeldTensor& x,
                           const std::string& name) { b->Rename(x.In(*b), name); })
      .Method("text", [](const SharedBuilder& b) { return ToText(b->main); })
      .Method("constant",
              [](const SharedBuilder& b, const std::string& name, int type, const Ints& shape,
                 std::string bytes) {
                if (!FromOnnxType(type))
                  Refuse("constants of ONNX's type ", type, " are not supported");
                const auto data = std::make_shared<const std::string>(std::move(bytes));
                return Hold(b->Constant(*FromOnnxType(type), shape, data, name));
              })
      .Method("add", [](const SharedBuilder& b, const std::string& domain, const std::string& op,
                        const Object& inputs, const std::map<std::string, std::string>& attributes,
                        int outputs, const std::string& name) {
        Node node{.op = op,
                  .domain = domain,
                  .label = name.empty() ? "" : b->UniqueName(name),
                  .verbatim = true};
        for (const Tensor input : ReadTensors(*b, inputs)) node.inputs.push_back(input.value);
        for (const auto& [key, bytes] : attributes)
          node.attributes.push_back({key, SerializedAttribute{bytes}});
        return Hold(b->Add(std::move(node), outputs));
      });
}

void BindCall(const python::Scope& module) {
  module.NewClass<HeldCall>("_cairn_export.Call")
      .Property("op", [](HeldCall c) { return c->node.op; })
      .Property("method", [](HeldCall c) { return c->node.origin.method; })
      .Property("builder", [](HeldCall c) { return c->builder.shared_from_this(); })
      .Property("arguments", [](HeldCall c) { return ArgumentObject({c->arguments}); })
      .Property("keywords",
                [](HeldCall c) {
                  Dict keywords;
                  for (const auto& [name, it] : c->keywords) keywords[name] = ArgumentObject(it);
                  return keywords;
                })
      .Property("results",  // (name, dtype, shape) for each that is not None.
                [](HeldCall c) {
                  List results;
                  for (size_t i = 0; i < c->node.results.size(); ++i) {
                    const graph::ValueInfo* it = c->ResultInfo(i);
                    if (it == nullptr) continue;
                    results.push_back(
                        Tuple(it->name, ArgumentObject({it->dtype}), ShapeObject(it->shape)));
                  }
                  return results;
                })
      .Method("run_built_in", [](HeldCall c, const Object& arguments, const Dict& keywords) {
        Call call = *c.operator->();
        call.arguments = std::get<Argument::List>(ReadArgument(call.builder, arguments).content);
        call.keywords.clear();
        for (const auto& [name, it] : keywords)
          call.keywords[name] = ReadArgument(call.builder, it);
        return Hold(BuiltInConverters().Find(call.node.op)(call).tensors);
      });
}

void BindExported(const python::Scope& module) {
  module.NewClass<Exported>("_cairn_export.Exported")
      .Property("builder", [](const Exported& it) { return it.builder; })
      .Property("report", [](const Exported& it) { return ReportObject(it.report); })
      .Method("shrink", Shrink)
      .Method("serialize",
              [](const Exported& it, std::optional<int64_t> threshold) {
                return SerializedObject(Checked(Serialize(it, threshold)));
              })
      .Method(
          "as_function",
          [](const Exported& it, const std::string& domain, const std::string& name,
             int64_t embed_below) {
            return SerializedObject(Checked(SerializeAsFunction(it, domain, name, embed_below)));
          })
      .Method("save", [](const Exported& it, const std::string& path,
                         std::optional<int64_t> threshold) { Check(Save(it, path, threshold)); });
}

Object NewModule() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cairn_export", nullptr, -1};
  const Object object(PyModule_Create(&definition));
  const python::Scope module(object);
  refusal = PyErr_NewException("_cairn_export.Refusal", nullptr, nullptr);
  BindValue(module);
  BindBuilder(module);
  BindCall(module);
  BindExported(module);
  module.Set("Refusal", Object::Borrowed(refusal))
      .Set("convert", python::Function("convert", ConvertFile))
      .Set("convert_branches", python::Function("convert_branches", ConvertFiles))
      .Set("OPERATORS", Object(PyFrozenSet_New(ToPython(BuiltInConverters().Operators()).get())))
      .Set("TOLERANCES", Tuple(UsualTolerance(DType::kFloat16), UsualTolerance(DType::kInt8)))
      .Set("PATTERNS", PatternNames())
      .Set("OPSETS", Tuple(kOldestOpset, Options().opset, kNewestOpset));
  return object;
}

}  // namespace
}  // namespace cairn::exporter

void cairn::python::Raise(const std::exception& error) {
  PyObject* type = PyExc_RuntimeError;
  if (dynamic_cast<const exporter::Stopped*>(&error)) type = exporter::refusal;
  if (dynamic_cast<const exporter::ConversionError*>(&error)) type = PyExc_NotImplementedError;
  if (dynamic_cast<const std::bad_alloc*>(&error)) type = PyExc_MemoryError;
  PyErr_SetString(type, error.what());
}

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): Python's name.
PyMODINIT_FUNC PyInit__cairn_export() { return cairn::python::Guarded(cairn::exporter::NewModule); }
