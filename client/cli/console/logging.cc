#include "client/cli/console/logging.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <mutex>

#include "absl/strings/strip.h"
#include "base/display.h"
#include "client/cli/console/terminal.h"

namespace cairn::cli {
namespace {

// Messages carry the names of jobs and what they said of their failures.
class PrintableSink : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    WriteError(Printable(absl::StripSuffix({line.data(), line.size()}, "\n")) + "\n");
  }
  void flush_() override {}
};

}  // namespace

void SetUpLogging(bool shown) {
  const auto logger = std::make_shared<spdlog::logger>("cairn", std::make_shared<PrintableSink>());
  spdlog::set_default_logger(logger);
  logger->set_pattern("%Y-%m-%d %H:%M:%S %l: %v");
  const char* level = std::getenv("CAIRN_LOG");
  logger->set_level(level != nullptr && *level != '\0' ? spdlog::level::from_str(level)
                    : shown                            ? spdlog::level::info
                                                       : spdlog::level::off);
}

}  // namespace cairn::cli
