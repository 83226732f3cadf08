#include "worker/graph/functions.h"

namespace cairn::graph {

Function InEachForm(const std::string& scope, int64_t inputs,
                    const std::function<Values(Builder&, const Values&)>& part) {
  const auto build = [&](Form form) {
    Builder b(form);
    b.SetScope(scope);
    for (int64_t i = 0; i < inputs; ++i) b.graph().inputs.push_back(b.graph().NewValue());
    b.graph().outputs = part(b, b.graph().inputs);
    return std::move(b.graph());
  };
  return {build(Form::kTraining), build(Form::kInference), build(Form::kPortable)};
}

void AddCtcOutput(int64_t outputs, Network& network) {
  // Named like a CTC model's last layer, so that either model can start from the other.
  network.functions[kCtcOutput] = InEachForm("output", 1, [&](Builder& b, const Values& in) {
    return Values{b.ToFloat(b.Linear("", in[0], network.output_dim, outputs))};
  });
}

}  // namespace cairn::graph
