#include "proto/spec/kinds/returnn_config.h"

#include <utility>

#include "base/status.h"

namespace cairn::spec {

Param ReturnnSettings(std::string name, std::string help) {
  return Map(std::move(name), std::move(help), String("", "")).Default(Json::object());
}

Param ReturnnPython() {
  return String("returnn_python_exe", "The Python to run RETURNN with; by default python3")
      .Optional();
}

Param ReturnnRoot() {
  return Path("returnn_root", "RETURNN's sources; by default it is the package that Python has")
      .Optional();
}

std::vector<Param> ReturnnConfigParams(std::vector<Param> more) {
  more.insert(
      more.begin(),
      {
          String("python_prolog", "Python code that the config starts with").Optional(),
          Path("returnn_config", "A config file, which comes next").Optional(),
          ReturnnSettings("config",
                          "Then these settings; a value is a Python literal, or else a string"),
          ReturnnSettings("post_config", "Then these, which do not change the result").Unhashed(),
          String("python_epilog", "Then this Python code").Optional(),
      });
  return more;
}

bool HasReturnnConfig(const Json& params) {
  return !params["returnn_config"].is_null() || !params["config"].empty() ||
         !params["python_prolog"].is_null() || !params["python_epilog"].is_null();
}

absl::Status CheckReturnnConfig(const Json& params) {
  if (!HasReturnnConfig(params)) {
    return Invalid("returnn_config: give a config file, or settings in `config`");
  }
  for (const auto& [key, value] : params["post_config"].items()) {
    if (params["config"].contains(key))
      return Invalid("post_config: '", key, "' is in `config` too");
  }
  return absl::OkStatus();
}

}  // namespace cairn::spec
