#include "storage/files/digest.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace cairn {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Looking the algorithm up costs more than hashing a job, so do it once.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  if (EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) std::abort();
}

void Sha256::Update(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::Finish() {
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string DigestOf(std::string_view bytes) {
  Sha256 hash;
  hash.Update(bytes);
  return hash.Finish();
}

absl::StatusOr<std::string> DigestFile(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  Sha256 hash;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count > 0) {
      hash.Update({buffer.data(), static_cast<size_t>(count)});
    } else if (errno != EINTR) {
      return FileError(errno, "read", path);
    }
  }
  return hash.Finish();
}

}  // namespace cairn
