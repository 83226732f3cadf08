#include "worker/toolkit/train/user_code/users_transform.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "storage/formats/binary/bytes.h"
#include "worker/toolkit/train/user_code/ask_python.h"

namespace cairn::train {
namespace {

bool Receive(const Descriptor& socket, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = recv(socket.get(), out.data(), out.size(), MSG_WAITALL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    out = out.subspan(count);
  }
  return true;
}

}  // namespace

absl::StatusOr<std::unique_ptr<UsersTransform>> UsersTransform::Start(
    const job::Job& job, const params::Transform& params, const std::vector<std::string>& labels) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    return FileError(errno, "start", "Python");
  fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  std::unique_ptr<UsersTransform> transform(new UsersTransform);
  transform->socket_ = Descriptor(ends[0]);
  const job::Json request = {{"task", "transform"},
                             {"transform", params::ToJson(params)},
                             {"labels", labels},
                             {"socket", ends[1]}};
  transform->ending_ = std::async(std::launch::async, [&job, request, theirs = ends[1]] {
    const Descriptor held(theirs);
    absl::StatusOr<job::Json> result = AskPython(job, request);
    shutdown(theirs, SHUT_RDWR);  // Also if a child of the function's still has it.
    return result;
  });
  return transform;
}

UsersTransform::~UsersTransform() { shutdown(socket_.get(), SHUT_RDWR); }

absl::StatusOr<std::span<const float>> UsersTransform::Apply(const std::string& id,
                                                             std::span<const float> values,
                                                             int64_t dim) {
  std::string message;
  for (const int64_t number : {std::ssize(id), std::ssize(values) / dim, dim})
    formats::AppendNumber(number, message);
  message.append(id).append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  int64_t count = 0;
  if (WriteAll(socket_, message, "Python").ok() &&
      Receive(socket_, std::as_writable_bytes(std::span(&count, 1)))) {
    result_.resize(count);
    if (Receive(socket_, std::as_writable_bytes(std::span(result_)))) return result_;
  }
  absl::Status failure = Finish().status();
  if (failure.ok()) failure = absl::InternalError("Python has stopped answering");
  return WithContext(failure, absl::StrCat("transform, for '", id, "'"));
}

absl::StatusOr<formats::HdfLayout> UsersTransform::Finish() {
  shutdown(socket_.get(), SHUT_WR);
  CAIRN_ASSIGN_OR_RETURN(const job::Json result, ending_.get());
  return formats::HdfLayout{.dim = result.at("dim"), .sparse = result.at("sparse")};
}

}  // namespace cairn::train
