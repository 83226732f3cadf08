// The op maker for cairn.ops: one C function that takes and gives JSON.
#include <cstdint>
#include <exception>
#include <string>

#include "base/status.h"
#include "ops/maker/build.h"

namespace cairn::maker {
namespace {

absl::StatusOr<Description> Describe(const Json& request) {
  if (request.contains("builtin")) return Description::Builtin(request["builtin"]);
  if (request.contains("yaml")) return Description::FromYaml(request["yaml"]);
  return Description::FromJson(request.at("fields"));
}

absl::StatusOr<Json> Answer(const Json& request) {
  const std::string action = request.at("action");
  if (action == "find_nvcc") return Json(FindNvcc());
  CAIRN_ASSIGN_OR_RETURN(Description description, Describe(request));
  if (action == "gradient") {
    CAIRN_ASSIGN_OR_RETURN(description, description.Gradient());
  }
  if (action != "build") return description.fields();

  BuildOptions options{.cuda = request.at("cuda"),
                       .compiler = request.at("compiler"),
                       .compile_flags = request.at("compile_flags"),
                       .link_flags = request.at("link_flags"),
                       .blas = {.loaded = request.at("loaded_blas"),
                                .candidates = request.at("blas_candidates"),
                                .system = request.at("system_blas")}};
  if (!request.at("blas_lib").is_null())
    options.blas.named = request["blas_lib"].get<std::string>();
  CAIRN_ASSIGN_OR_RETURN(const Built built, Build(description, options));
  return Json{{"library", built.library.string()}, {"log", built.log}};
}

}  // namespace
}  // namespace cairn::maker

// Hands `receive` the answer, or an error message and returns false.
extern "C" bool cairn_op_maker(const char* request,
                               void (*receive)(const char* text, int64_t size)) {
  using cairn::maker::Json;
  absl::StatusOr<Json> answer;
  try {
    answer = cairn::maker::Answer(Json::parse(request));
  } catch (const std::exception& error) {
    answer = cairn::Invalid(error.what());
  }
  const std::string text = answer.ok()
                               ? answer->dump(-1, ' ', false, Json::error_handler_t::replace)
                               : std::string(answer.status().message());
  receive(text.data(), std::ssize(text));
  return answer.ok();
}
