// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct CompileNativeOp {
  static constexpr std::string_view kKind = "compile_native_op";

  std::optional<std::string> native_op;
  std::optional<std::string> description;
  bool cuda = false;
  bool search_numpy_blas = true;
  std::optional<std::string> blas_lib;
  std::optional<std::string> returnn_root;
  std::optional<std::string> returnn_python_exe;

  bool operator==(const CompileNativeOp&) const = default;
};

}  // namespace cairn::params
