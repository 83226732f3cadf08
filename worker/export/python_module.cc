// The converter as the Python module that cairn.export wraps. Only that package uses it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "absl/strings/cord.h"
#include "worker/export/call.h"
#include "worker/export/export.h"

namespace cairn::exporter {
namespace {

namespace py = pybind11;

// Python's `Refusal`. Its second argument lists the unsupported operators, if they are the cause.
py::handle refusal;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const std::string operators(status.GetPayload(kUnsupportedPayload).value_or(absl::Cord()));
  py::set_error(refusal, py::make_tuple(std::string(status.message()), operators));
  throw py::error_already_set();
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

DType DTypeNamed(const std::string& name) {
  for (const formats::DTypeInfo& info : formats::AllDTypes()) {
    if (info.name == name) return info.dtype;
  }
  Refuse("the type ", name, " is not supported");
}

py::tuple ToPython(const Shape& shape) {
  py::list sizes;
  for (const Dim& dim : shape)
    dim.fixed >= 0 ? sizes.append(dim.fixed) : sizes.append(dim.expression);
  return {sizes};
}

py::object ToPython(const Argument& argument) {
  const auto convert = [&]<typename T>(const T& content) -> py::object {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return py::none();
    } else if constexpr (std::is_same_v<T, DType>) {
      return py::module_::import("torch").attr(py::str(formats::InfoOf(content).name));
    } else if constexpr (std::is_same_v<T, Argument::List>) {
      py::list items;
      for (const Argument& item : content) items.append(ToPython(item));
      return items;
    } else {
      return py::cast(content);
    }
  };
  return std::visit(convert, argument.content);
}

Argument FromPython(py::handle object) {
  if (object.is_none()) return {};
  if (py::isinstance<Tensor>(object)) return {object.cast<Tensor>()};
  if (py::isinstance<py::bool_>(object)) return {object.cast<bool>()};
  if (py::isinstance<py::int_>(object)) return {object.cast<int64_t>()};
  if (py::isinstance<py::float_>(object)) return {object.cast<double>()};
  const std::string text = py::str(object);
  if (py::isinstance<py::str>(object)) return {text};
  if (text.starts_with("torch.")) return {DTypeNamed(text.substr(text.find('.') + 1))};
  Argument::List items;
  for (const py::handle item : object) items.push_back(FromPython(item));
  return {items};
}

py::list ToPython(const Tensors& tensors) {
  py::list all;
  for (const Tensor it : tensors) all.append(it ? py::cast(it) : py::none());
  return all;
}

Tensors TensorsFrom(py::handle objects) {
  Tensors all;
  for (const py::handle it : objects) all.push_back(it.is_none() ? Tensor() : it.cast<Tensor>());
  return all;
}

// `choose` converts a call and returns its results, or returns None to leave it to the table.
class PythonDispatcher : public Dispatcher {
 public:
  explicit PythonDispatcher(py::object choose) : choose_(std::move(choose)) {}

  Converter Fallback(Call&, Converter found) const override {
    return [this, found = std::move(found)](Call& call) -> Results {
      try {
        const py::object results = choose_(py::cast(&call, py::return_value_policy::reference));
        if (!results.is_none()) return TensorsFrom(results);
      } catch (const py::error_already_set& error) {
        if (!error.matches(py::module_::import("builtins").attr("NotImplementedError"))) throw;
        Refuse(std::string(py::str(error.value())));
      }
      if (!found) Refuse("it has no converter");
      return found(call);
    };
  }

 private:
  py::object choose_;
};

Options ReadOptions(const py::kwargs& given) {
  Options options;
  const auto read = [&]<typename T>(const char* name, T& field) {
    if (given.contains(name)) field = given[name].cast<T>();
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

Exported ConvertFile(const std::string& path, const py::object& choose, const py::object& on_node,
                     const py::kwargs& given) {
  Options options = ReadOptions(given);
  const PythonDispatcher dispatcher(choose);
  if (!choose.is_none()) options.dispatcher = &dispatcher;
  if (!on_node.is_none()) {
    options.on_node = [&](size_t done, size_t total, const graph::Node& node) {
      on_node(done, total, node.op, node.scope);
    };
  }
  return Checked(Convert(Checked(graph::ReadPt2(path)), options));
}

py::dict ToPython(const Report& report) {
  using py::literals::operator""_a;
  py::list passes;
  for (const PassRecord& it : report.passes) {
    passes.append(py::dict("pattern"_a = it.name, "iteration"_a = it.iteration,
                           "instances"_a = it.matches, "added"_a = it.added,
                           "removed"_a = it.removed, "time_in"_a = it.seconds));
  }
  return py::dict("aten"_a = report.operators, "optimization"_a = passes,
                  "guards"_a = report.guards, "dropped_updates"_a = report.dropped_updates,
                  "nodes"_a = report.nodes, "time_convert"_a = report.convert_seconds,
                  "time_optimize"_a = report.optimize_seconds);
}

// (model, [(name, type, shape, bytes)...])
py::tuple ToPython(const Serialized& serialized) {
  py::list tensors;
  for (const Initializer& it : serialized.tensors) {
    tensors.append(
        py::make_tuple(it.name, OnnxType(it.type.dtype), it.type.shape, py::bytes(*it.data)));
  }
  return py::make_tuple(py::bytes(serialized.model), tensors);
}

void BindValues(py::module_& module) {
  py::class_<Tensor>(module, "Value")
      .def_property_readonly("name", [](Tensor x) { return x->name; })
      .def_property_readonly("is_complex", [](Tensor x) { return x.imaginary != nullptr; })
      .def_property_readonly(
          "data", [](Tensor x) { return x->data ? py::bytes(*x->data) : py::object(py::none()); })
      .def_property(
          "type", [](Tensor x) { return x->dtype ? OnnxType(*x->dtype) : 0; },
          [](Tensor x, int type) { x->dtype = FromOnnxType(type); })
      .def_property(
          "shape", [](Tensor x) { return x->shape ? ToPython(*x->shape) : py::object(py::none()); },
          [](Tensor x, const py::iterable& sizes) {
            x->shape.emplace();
            for (const py::handle size : sizes) {
              x->shape->push_back(size.is_none()                  ? x.builder().UnknownDim()
                                  : py::isinstance<py::str>(size) ? Dim{-1, py::str(size)}
                                                                  : Dim{size.cast<int64_t>()});
            }
          });

  py::class_<Builder, std::shared_ptr<Builder>>(module, "Builder")
      .def_readwrite("opsets", &Builder::opsets)
      .def("find",
           [](Builder& b, const std::string& name) {
             return ToPython(Tensors{b.Find(name)})[0].cast<py::object>();
           })
      .def("rename", &Builder::Rename)
      .def("text", [](const Builder& b) { return ToText(b.main); })
      .def("constant",
           [](Builder& b, const std::string& name, int type, const Ints& shape, std::string bytes) {
             if (!FromOnnxType(type))
               Refuse("constants of ONNX's type ", type, " are not supported");
             return b.Constant(*FromOnnxType(type), shape,
                               std::make_shared<const std::string>(std::move(bytes)), name);
           })
      .def("add", [](Builder& b, const std::string& domain, const std::string& op,
                     const py::list& inputs, const py::dict& attributes, int outputs,
                     const std::string& name) {
        Node node{.op = op,
                  .domain = domain,
                  .label = name.empty() ? "" : b.UniqueName(name),
                  .verbatim = true};
        for (const Tensor input : TensorsFrom(inputs)) node.inputs.push_back(input.value);
        for (const auto& [key, bytes] : attributes) {
          node.attributes.push_back({py::str(key), SerializedAttribute{bytes.cast<std::string>()}});
        }
        return ToPython(b.Add(std::move(node), outputs));
      });
}

void BindCall(py::module_& module) {
  py::class_<Call>(module, "Call")
      .def_property_readonly("op", [](const Call& c) { return c.node.op; })
      .def_property_readonly("method", [](const Call& c) { return c.node.origin.method; })
      .def_property_readonly("builder", [](const Call& c) { return c.builder.shared_from_this(); })
      .def_property_readonly("arguments",
                             [](const Call& c) { return ToPython(Argument{c.arguments}); })
      .def_property_readonly("keywords",
                             [](const Call& c) {
                               py::dict keywords;
                               for (const auto& [name, it] : c.keywords)
                                 keywords[name.c_str()] = ToPython(it);
                               return keywords;
                             })
      .def_property_readonly("results",  // (name, dtype, shape) for each that is not None.
                             [](const Call& c) {
                               py::list results;
                               for (size_t i = 0; i < c.node.results.size(); ++i) {
                                 const graph::ValueInfo* it = c.ResultInfo(i);
                                 if (it == nullptr) continue;
                                 results.append(py::make_tuple(
                                     it->name, ToPython(Argument{it->dtype}), ToPython(it->shape)));
                               }
                               return results;
                             })
      .def("run_built_in", [](Call call, const py::list& arguments, const py::dict& keywords) {
        call.arguments = std::get<Argument::List>(FromPython(arguments).content);
        call.keywords.clear();
        for (const auto& [name, it] : keywords) call.keywords[py::str(name)] = FromPython(it);
        return ToPython(BuiltInConverters().Find(call.node.op)(call).tensors);
      });
}

void Bind(py::module_& module) {
  refusal = py::register_exception<Stopped>(module, "Refusal");
  py::register_exception<ConversionError>(module, "Unsupported", PyExc_NotImplementedError);
  BindValues(module);
  BindCall(module);
  py::class_<Exported>(module, "Exported")
      .def_readonly("builder", &Exported::builder)
      .def_property_readonly("report", [](const Exported& it) { return ToPython(it.report); })
      .def("serialize",
           [](const Exported& it, std::optional<int64_t> threshold) {
             return ToPython(Checked(Serialize(it, threshold)));
           })
      .def("as_function",
           [](const Exported& it, const std::string& domain, const std::string& name,
              int64_t embed_below) {
             return ToPython(Checked(SerializeAsFunction(it, domain, name, embed_below)));
           })
      .def("save", [](const Exported& it, const std::string& path,
                      std::optional<int64_t> threshold) { Check(Save(it, path, threshold)); });
  module.def("convert", ConvertFile);
  module.attr("OPERATORS") = py::frozenset(py::cast(BuiltInConverters().Operators()));
  module.attr("PATTERNS") = py::tuple(py::cast(PatternNames()));
  module.attr("OPSETS") = py::make_tuple(kOldestOpset, Options().opset, kNewestOpset);
}

}  // namespace
}  // namespace cairn::exporter

PYBIND11_MODULE(_cairn_export, module) { cairn::exporter::Bind(module); }
