// The HTTP library is slow to compile, so no other file includes it.
#include "server/web/dashboard.h"

#include <httplib.h>
#include <openssl/crypto.h>

#include <thread>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/workspace/endpoint.h"
#include "server/web/api.h"
#include "server/web/score_files.h"
#include "storage/files/digest.h"

namespace cairn {

std::string_view EmbeddedPage(std::string_view name);

namespace web {
namespace {

using httplib::Request;
using httplib::Response;

// Below the ports that Linux hands out by itself.
constexpr int kFirstPort = 20'000;
constexpr int kPortCount = 10'000;

constexpr char kText[] = "text/plain; charset=utf-8";

std::string ViewingToken(const std::string& token) {
  return DigestOf("viewing " + token).substr(0, 32);
}

// Anyone can see the port, so it comes from a digest of a digest, which tells nothing of the token.
int UsualPort(const std::string& token) {
  const std::string digest = DigestOf(DigestOf("dashboard " + token).substr(0, 32));
  return kFirstPort + std::stoi(digest.substr(0, 7), nullptr, 16) % kPortCount;
}

bool IsSame(std::string_view given, const std::string& secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

const char* ContentType(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

int HttpStatus(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kUnauthenticated:
      return httplib::Unauthorized_401;
    case absl::StatusCode::kInvalidArgument:
      return httplib::BadRequest_400;
    case absl::StatusCode::kNotFound:
      return httplib::NotFound_404;
    case absl::StatusCode::kFailedPrecondition:
      return httplib::Conflict_409;
    default:
      return httplib::ServiceUnavailable_503;
  }
}

class RunningDashboard final : public Dashboard {
 public:
  explicit RunningDashboard(Options options)
      : options_(std::move(options)), viewing_token_(ViewingToken(options_.token)) {}

  ~RunningDashboard() override {
    if (!thread_.joinable()) return;
    http_->stop();
    thread_.join();
  }

  absl::Status Start() {
    CAIRN_ASSIGN_OR_RETURN(const HostAndPort listen, ParseListen(options_.listen));
    const bool secure = !options_.certificate_file.empty();
    if (secure) {
      http_ = std::make_unique<httplib::SSLServer>(options_.certificate_file.c_str(),
                                                   options_.key_file.c_str());
    } else {
      http_ = std::make_unique<httplib::Server>();
    }
    if (!http_->is_valid()) return Invalid("cannot serve with ", options_.certificate_file);
    Configure();
    CAIRN_ASSIGN_OR_RETURN(const int port, Bind(listen));
    url_ = absl::StrCat(secure ? "https://" : "http://", listen.Reachable(options_.advertise), ":",
                        port, "/");
    thread_ = std::thread([this] { http_->listen_after_bind(); });
    http_->wait_until_ready();
    return absl::OkStatus();
  }

  std::string url() const override { return url_; }

 private:
  void Configure() {
    // By default it would share its port with whoever else asks for it.
    http_->set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    http_->set_tcp_nodelay(true);
    http_->set_payload_max_length(0);
    http_->set_default_headers({
        {"Content-Security-Policy",
         "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
         "frame-ancestors 'none'"},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cache-Control", "no-store"},
    });
    http_->Get(".*", [this](const Request& request, Response& response) {
      const absl::Status status = Serve(request, response);
      if (status.ok()) return;
      response.status = HttpStatus(status);
      response.set_content(ToValidUtf8(status.message()), kText);
    });
  }

  absl::StatusOr<int> Bind(const HostAndPort& listen) {
    const std::string host(absl::StripSuffix(absl::StripPrefix(listen.host, "["), "]"));
    const int usual = UsualPort(options_.token);
    int port = listen.port != 0 ? listen.port : usual;
    // A failed try would leave the library's server unable to start.
    if (listen.port == 0 && !IsFree(host, port)) {
      port = http_->bind_to_any_port(host);
    } else if (!http_->bind_to_port(host, port)) {
      port = -1;
    }
    if (port > 0) return port;
    return absl::FailedPreconditionError(
        absl::StrCat("the dashboard cannot listen on ", options_.listen,
                     "; choose an address of this machine and a port that is free"));
  }

  static bool IsFree(const std::string& host, int port) {
    const addrinfo wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return false;
    const Descriptor probe(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    const bool free = bind(probe.get(), found->ai_addr, found->ai_addrlen) == 0;
    freeaddrinfo(found);
    return free;
  }

  bool Opens(std::string_view token) const {
    return IsSame(token, viewing_token_) || IsSame(token, options_.token);
  }

  // There is no cookie, since a browser would send it to every port of this host.
  absl::Status Admit(const Request& request) const {
    const std::string authorization = request.get_header_value("Authorization");
    if (Opens(request.get_param_value("token")) ||
        Opens(absl::StripPrefix(authorization, "Bearer "))) {
      return absl::OkStatus();
    }
    return absl::UnauthenticatedError(
        "The token is missing or wrong. Open the link that `cairn ui` prints.");
  }

  absl::Status Serve(const Request& request, Response& response) const {
    std::string_view name = absl::StripPrefix(request.path, "/");
    // The pages are the same for every workspace, and a browser that reloads one sends no token.
    const std::string_view page = EmbeddedPage(name.empty() ? "index.html" : name);
    if (page.empty() || request.has_param("token")) CAIRN_RETURN_IF_ERROR(Admit(request));
    if (absl::ConsumePrefix(&name, "api/")) {
      const std::string asked =
          request.has_param("request") ? request.get_param_value("request") : "{}";
      return options_.with_client([&](client::Client& client) -> absl::Status {
        CAIRN_ASSIGN_OR_RETURN(std::string answer, Answer(client, name, asked));
        response.set_content(std::move(answer), "application/json");
        return absl::OkStatus();
      });
    }
    if (name == "word-alignments" || name == "audio") return ServeScore(name, request, response);
    if (name == "viewing-token" || name == "workspace") {
      response.set_content(name == "workspace" ? options_.workspace_path : viewing_token_, kText);
      return absl::OkStatus();
    }
    if (page.empty()) return absl::NotFoundError("There is no such page.");
    response.set_content(page.data(), page.size(), ContentType(name));
    return absl::OkStatus();
  }

  absl::Status ServeScore(std::string_view name, const Request& request, Response& response) const {
    const bool is_audio = name == "audio";
    const std::string job = request.get_param_value("job");
    std::string found;
    CAIRN_RETURN_IF_ERROR(options_.with_client([&](client::Client& client) -> absl::Status {
      CAIRN_ASSIGN_OR_RETURN(
          found, is_audio ? FindReference(client, job) : ReadWordAlignments(client, job));
      return absl::OkStatus();
    }));
    // Other requests may be waiting for the client, which decoding does not need.
    if (is_audio) {
      CAIRN_ASSIGN_OR_RETURN(found, DecodeUtterance(found, request.get_param_value("utterance")));
    }
    response.set_content(std::move(found), is_audio ? "audio/wav" : kText);
    return absl::OkStatus();
  }

  const Options options_;
  const std::string viewing_token_;
  std::string url_;
  std::unique_ptr<httplib::Server> http_;
  std::thread thread_;
};

}  // namespace

std::string LinkTo(const std::string& url, const std::string& token) {
  return absl::StrCat(url, "?token=", ViewingToken(token));
}

absl::StatusOr<std::unique_ptr<Dashboard>> Dashboard::Start(Options options) {
  auto dashboard = std::make_unique<RunningDashboard>(std::move(options));
  CAIRN_RETURN_IF_ERROR(dashboard->Start());
  return dashboard;
}

}  // namespace web
}  // namespace cairn
