#include "storage/files/random_hex.h"

#include <sys/random.h>

#include <cstdlib>

#include "absl/strings/escaping.h"

namespace cairn {

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  if (getentropy(random.data(), random.size()) != 0) std::abort();
  return absl::BytesToHexString(random);
}

}  // namespace cairn
