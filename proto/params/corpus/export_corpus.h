// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cairn::params {

struct ExportCorpus {
  static constexpr std::string_view kKind = "export_corpus";

  enum class Format { kBliss, kLhotse, kStm };

  std::string corpus;
  Format format{};
  std::optional<std::string> corpus_name;
  std::string path_prefix;

  bool operator==(const ExportCorpus&) const = default;
};
std::string_view NameOf(ExportCorpus::Format value);

}  // namespace cairn::params
