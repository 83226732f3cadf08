#include "ops/maker/source.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ops/maker/embedded.h"

namespace cairn::maker {
namespace {

constexpr const char* kTemplate = R"(#include "op_support.h"
#include "c_extra_support_code"

static void op_body(Ndarray** inputs, Ndarray*** outputs, const int n_inputs, const int n_outputs) {
#include "$0"
}

$1
#pragma GCC visibility push(default)
int32_t cairn_op_version() { return 1; }
const char* cairn_op_description() { return "$2"; }
const char* cairn_op_run(const cairn_tensor* inputs, int32_t n_inputs, const cairn_tensor* outputs,
                         int32_t n_outputs, void* stream) {
  return op_run(op_in_info, op_out_info, op_body, inputs, n_inputs, outputs, n_outputs, stream);
}
#pragma GCC visibility pop
)";

std::string AxisText(const Json& axis) {
  if (axis.is_array()) return absl::StrCat("{-1, ", axis[0].dump(), ", ", axis[1].dump(), "}, ");
  return absl::StrCat("{", axis.is_null() ? "-1" : axis.dump(), ", -1, -1}, ");
}

std::string InfoTable(const Json& fields, const std::string& list) {
  std::string axes;
  std::string rows;
  for (size_t i = 0; i < fields[list].size(); ++i) {
    const Json& info = fields[list][i];
    absl::StrAppend(&axes, "static const OpAxis op_", list, i, "[] = {");
    for (const Json& axis : info["shape"]) axes += AxisText(axis);
    axes += "{}};\n";
    int source = -1;
    for (int k = 0; list == "out_info" && k < std::ssize(fields["in_info"]); ++k) {
      if (fields["in_info"][k]["want_inplace"] == i) source = k;
    }
    absl::SubstituteAndAppend(&rows, "  {$0, $1, $2, op_$3$4, $5, $6},\n", info["name"].dump(),
                              ElementSize(info["dtype"]), info["ndim"].dump(), list, i, source,
                              info["host_memory"].dump());
  }
  return absl::StrCat(axes, "static const OpTensorInfo op_", list, "[] = {\n", rows, "};\n");
}

}  // namespace

std::map<std::string, std::string> GenerateSources(const Description& description) {
  const Json& fields = description.fields();
  const std::string code_file =
      description.name().starts_with("GradOf") ? "c_bw_code" : "c_fw_code";
  Json shown;
  for (const char* key : {"name", "in_info", "out_info", "code_version"}) shown[key] = fields[key];
  const std::string tables = InfoTable(fields, "in_info") + InfoTable(fields, "out_info");
  const std::string json = shown.dump(-1, ' ', false, Json::error_handler_t::replace);
  return {{kMainSource, absl::Substitute(kTemplate, code_file, tables, absl::CEscape(json))},
          {code_file, fields["c_fw_code"].get<std::string>() + "\n"},
          {"c_extra_support_code", fields["c_extra_support_code"].get<std::string>() + "\n"},
          {"op_interface.h", std::string(OpMakerFile("op_interface.h"))},
          {"op_support.h", std::string(OpMakerFile("op_support.h"))}};
}

}  // namespace cairn::maker
