// What the agent's tests share: an assignment, a store for it, and variables that are put back.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "cairn/v1/worker.pb.h"
#include "proto/workspace/workspace.h"
#include "storage/files/digest.h"
#include "storage/files/file.h"
#include "storage/files/random_hex.h"

namespace cairn::worker {

// The first attempt of a command of one rank.
class AttemptFixture : public testing::Test {
 protected:
  AttemptFixture() {
    job_.mutable_key()->set_job_id("ab12");
    job_.mutable_key()->set_number(1);
    job_.set_kind("command");
    job_.set_params_json(R"({"run": ["true"], "env": {}})");
    job_.set_ranks(1);
    job_.mutable_needs()->set_nodes(1);
    job_.mutable_needs()->set_cpu(1);
    fs::create_directories(store_);
  }

  ~AttemptFixture() override {
    RemoveAll(root_).IgnoreError();
    for (const auto& [name, value] : earlier_variables_) {
      if (value) {
        setenv(name.c_str(), value->c_str(), /*replace=*/1);
      } else {
        unsetenv(name.c_str());
      }
    }
  }

  // With absolute paths.
  AttemptPaths FilesOfRank(uint32_t rank = 0) const {
    AttemptPaths paths(job_.key().job_id(), job_.key().number(), rank);
    paths.stem = store_ / paths.stem;
    return paths;
  }

  // Creates the file and its folders if they are missing.
  static void AppendTo(const fs::path& path, std::string_view bytes) {
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::app | std::ios::binary) << bytes;
  }

  // Until the test ends. Null unsets it.
  void SetVariable(const char* name, const char* value) {
    const char* earlier = std::getenv(name);
    earlier_variables_.try_emplace(
        name, earlier == nullptr ? std::nullopt : std::optional<std::string>(earlier));
    if (value != nullptr) {
      setenv(name, value, /*replace=*/1);
    } else {
      unsetenv(name);
    }
  }

  const fs::path root_ = fs::path(testing::TempDir()) / ("agent-" + RandomHex(8));
  const fs::path store_ = root_ / "store";
  v1::Assignment job_;

 private:
  std::map<std::string, std::optional<std::string>> earlier_variables_;
};

}  // namespace cairn::worker
