#include "proto/workspace/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/status.h"

namespace cairn {
namespace {

bool IsOwnCertificate(const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(
      PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), X509_free);
  return certificate != nullptr &&
         X509_check_host(certificate.get(), kOwnCertificateName, 0, 0, nullptr) == 1;
}

}  // namespace

grpc::ChannelArguments MessageLimits() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // An error travels as metadata, and may spell out a long cycle.
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);
  return arguments;
}

absl::StatusOr<Connection> Dial(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments = MessageLimits();
  // Clusters often set http_proxy for downloads; the token must not go there.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new Dial must really dial, and not inherit the back-off of an earlier one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Notices a server whose machine vanished without closing the connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (endpoint.tls) {
    grpc::SslCredentialsOptions options;
    if (!endpoint.trust_file.empty()) {
      CAIRN_ASSIGN_OR_RETURN(options.pem_root_certs, ReadFile(endpoint.trust_file));
      if (IsOwnCertificate(options.pem_root_certs)) {
        arguments.SetSslTargetNameOverride(kOwnCertificateName);
      }
    }
    credentials = grpc::SslCredentials(options);
  }
  return Connection{grpc::CreateCustomChannel(endpoint.address, credentials, arguments),
                    endpoint.token};
}

}  // namespace cairn
