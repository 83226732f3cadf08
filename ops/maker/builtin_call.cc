// Runs an operator's binding on the tensors of a compiled op.
#include <algorithm>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "ops/bindings/call.h"
#include "ops/kernels/backend.h"
#include "ops/kernels/require.h"
#include "ops/maker/op_interface.h"

namespace cairn::ops {
namespace {

// Arguments that the description leaves out are absent, zero or false.
class CompiledCall final : public Call {
 public:
  CompiledCall(std::vector<Ndarray*> inputs, std::vector<Ndarray*> outputs,
               std::istringstream results)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        results_(std::istream_iterator<std::string>(results), {}) {}

  Backend& backend() override { return *backend_; }

  bool Has(Name name) override { return Find(inputs_, name.argument); }
  bool Bool(Name name) override { return Int(name) != 0; }
  int64_t Int(Name name) override { return Has(name) ? *Ints(name, {}).data : 0; }
  double Real(Name name) override { return Has(name) ? *Floats(name, {}).data : 0; }
  std::string Text(Name name) override {
    Refuse("a compiled op cannot take the text ", name.Text());
  }
  int64_t ListSize(Name name) override {
    Refuse("a compiled op cannot take the list ", name.Text());
  }
  Shape ShapeOf(Name name) override { return ShapeOf(*Find(inputs_, name.argument)); }
  bool OnHost(Name) override { return true; }

  Array<const float> Floats(Name name, const Shape& expected) override {
    return Read<float>(name, expected);
  }
  Array<const float> Mask(Name name, const Shape& expected) override {
    return Floats(name, expected);
  }
  Array<const float> HostMask(Name name, const Shape& expected) override {
    return Floats(name, expected);
  }
  Array<const int32_t> Ints(Name name, const Shape& expected) override {
    return Read<int32_t>(name, expected);
  }
  Array<const int32_t> HostInts(Name name, const Shape& expected) override {
    return Ints(name, expected);
  }

  float* NewFloats(const Shape& shape) override { return static_cast<float*>(NextResult(shape)); }
  int32_t* NewInts(const Shape& shape) override { return static_cast<int32_t*>(NextResult(shape)); }
  float* NewHostFloats(const Shape& shape) override { return NewFloats(shape); }
  int32_t* NewHostInts(const Shape& shape) override { return NewInts(shape); }
  bool BackwardFollows() override { return true; }

  float* Result(int64_t index) override { return Data(inputs_, results_.at(index)); }
  const float* ResultGradient(int64_t index) override {
    return Data(inputs_, "D_" + results_.at(index));
  }
  float* Gradient(Name name) override { return Data(outputs_, name.argument); }

 private:
  static Shape ShapeOf(const Ndarray& array) { return {array.shape, array.shape + array.ndim}; }

  static Ndarray* Find(const std::vector<Ndarray*>& arrays, const std::string& name) {
    const auto found =
        std::ranges::find_if(arrays, [&](Ndarray* array) { return array->name == name; });
    return found == arrays.end() ? nullptr : *found;
  }

  static float* Data(const std::vector<Ndarray*>& arrays, const std::string& name) {
    const Ndarray* array = Find(arrays, name);
    return array ? static_cast<float*>(array->data) : nullptr;
  }

  template <typename T>
  Array<const T> Read(Name name, const Shape& expected) {
    if (!Has(name)) return {};
    RequireShape(name, ShapeOf(name), expected);
    return {static_cast<const T*>(Find(inputs_, name.argument)->data), ShapeOf(name)};
  }

  void* NextResult(const Shape& shape) {
    const Ndarray& array = *Find(outputs_, results_.at(next_result_++));
    Require(Array<void>{nullptr, shape}.size() == Array<void>{nullptr, ShapeOf(array)}.size(),
            array.name, " has the wrong size for these inputs");
    return array.data;
  }

  const std::vector<Ndarray*> inputs_;
  const std::vector<Ndarray*> outputs_;
  const std::vector<std::string> results_;
  const std::unique_ptr<Backend> backend_ = NewCpuBackend();
  size_t next_result_ = 0;
};

}  // namespace
}  // namespace cairn::ops

void cairn_run_builtin(const char* op, const char* results, bool backward, Ndarray** inputs,
                       int n_inputs, Ndarray*** outputs, int n_outputs) {
  std::vector<Ndarray*> output_arrays(n_outputs);
  for (int i = 0; i < n_outputs; ++i) output_arrays[i] = *outputs[i];
  cairn::ops::CompiledCall call({inputs, inputs + n_inputs}, output_arrays,
                                std::istringstream(results));
  for (const cairn::ops::Operator& known : cairn::ops::AllOperators()) {
    if (known.Name() == op) return (backward ? known.backward : known.forward)(call);
  }
  cairn::ops::Refuse("there is no built-in operator ", op);
}
