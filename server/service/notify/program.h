// Runs the user's command, or sendmail, to deliver a message.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/files/file.h"

namespace cairn::notify {

struct Program {
  std::string title;  // For errors, which must not quote a command that may hold a secret.
  std::vector<std::string> words;
  std::string input;
  fs::path folder;
  std::vector<std::string> variables;  // As NAME=VALUE, beside those of this process.
};

// Succeeds if it exits with 0. Once `give_up` gives true, it is killed with all its children, and
// the error is kCancelled.
absl::Status RunProgram(const Program& program, absl::FunctionRef<bool()> give_up);

}  // namespace cairn::notify
