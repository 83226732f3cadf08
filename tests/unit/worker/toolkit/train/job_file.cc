// For tests that run built-in jobs by hand: `job_file KIND < params.json` prints the job file that
// a worker would write, with the defaults filled in.
#include <iostream>

#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"

int main(int argc, char** argv) {
  using cairn::spec::Json;
  if (argc != 2) return 2;
  const cairn::spec::Kind& kind = *cairn::spec::FindKind(argv[1]).value();
  const Json params = cairn::spec::WithDefaults(kind.params, Json::parse(std::cin));
  if (const absl::Status status = kind.check ? kind.check(params) : absl::OkStatus();
      !status.ok()) {
    std::cerr << status.message() << "\n";
    return 2;
  }
  std::cout << Json{
      {"format", 1}, {"kind", kind.name}, {"params", params}, {"program", kind.program}};
}
