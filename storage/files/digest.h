// SHA-256, which names everything in cairn. Digests are passed around as 64 hex digits.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

struct evp_md_ctx_st;

namespace cairn {

class Sha256 {
 public:
  Sha256();
  void Update(std::string_view bytes);
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string DigestOf(std::string_view bytes);

// What sha256sum prints for the file.
absl::StatusOr<std::string> DigestFile(const fs::path& path);

}  // namespace cairn
