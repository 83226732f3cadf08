#include "server/service/tls.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "base/status.h"
#include "proto/workspace/endpoint.h"

namespace cairn::server {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Signed = std::unique_ptr<X509, decltype(&X509_free)>;

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

std::string TextOf(const Bio& bio) {
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &data);
  return {data, size};
}

bool AddExtension(X509* certificate, int id, const std::string& value) {
  const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value.c_str()), X509_EXTENSION_free);
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

absl::Status MakeCertificate(const fs::path& chain_file, const fs::path& key_file) {
  const Key key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const Signed certificate(X509_new(), X509_free);
  X509* raw = certificate.get();
  X509_NAME* name = X509_get_subject_name(raw);
  const Bio chain_text(BIO_new(BIO_s_mem()), BIO_free);
  const Bio key_text(BIO_new(BIO_s_mem()), BIO_free);
  // Valid at all times, so that no machine's clock decides whether it may connect.
  const bool made =
      key != nullptr && X509_set_version(raw, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(raw), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(raw), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(raw), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kOwnCertificateName), -1,
                                 -1, 0) == 1 &&
      X509_set_issuer_name(raw, name) == 1 && X509_set_pubkey(raw, key.get()) == 1 &&
      AddExtension(raw, NID_subject_alt_name, absl::StrCat("DNS:", kOwnCertificateName)) &&
      X509_sign(raw, key.get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(chain_text.get(), raw) == 1 &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
          1;
  if (!made) return absl::InternalError("OpenSSL cannot make a certificate; give your own");
  CAIRN_RETURN_IF_ERROR(MakeFolders(chain_file.parent_path()));
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(key_file, TextOf(key_text), 0600));
  return WriteFileAtomically(chain_file, TextOf(chain_text));
}

}  // namespace

absl::StatusOr<Certificate> ReadCertificate(const fs::path& chain_file, const fs::path& key_file) {
  Certificate read = {.chain_file = fs::absolute(chain_file), .key_file = fs::absolute(key_file)};
  CAIRN_ASSIGN_OR_RETURN(read.chain_pem, ReadFile(chain_file));
  CAIRN_ASSIGN_OR_RETURN(read.key_pem, ReadFile(key_file));
  std::string no_password;
  const Signed certificate(
      PEM_read_bio_X509(Reading(read.chain_pem).get(), nullptr, nullptr, nullptr), X509_free);
  const Key key(
      PEM_read_bio_PrivateKey(Reading(read.key_pem).get(), nullptr, nullptr, no_password.data()),
      EVP_PKEY_free);
  if (certificate == nullptr) return Invalid(chain_file.native(), " is not a PEM certificate");
  if (key == nullptr) return Invalid(key_file.native(), " is not a PEM key without a password");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return Invalid(key_file.native(), " is not the key of ", chain_file.native());
  }
  return read;
}

absl::StatusOr<Certificate> OwnCertificate(const Workspace& workspace) {
  const fs::path chain_file = workspace.root() / "tls" / "certificate.pem";
  const fs::path key_file = workspace.root() / "tls" / "key.pem";
  if (std::error_code ignored; !fs::exists(chain_file, ignored)) {
    CAIRN_RETURN_IF_ERROR(MakeCertificate(chain_file, key_file));
  }
  return ReadCertificate(chain_file, key_file);
}

}  // namespace cairn::server
