#include "worker/agent/supervisor/protocol.h"

#include <sys/socket.h>

#include <cerrno>
#include <string_view>

namespace cairn::supervisor {
namespace {

bool SendBytes(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool ReceiveBytes(int socket, void* data, size_t size) {
  for (auto* at = static_cast<char*>(data); size > 0;) {
    const ssize_t count = recv(socket, at, size, MSG_WAITALL);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count < 0) continue;
    at += count;
    size -= count;
  }
  return true;
}

template <typename Plain>
void Put(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void Put(std::string& bytes, const std::string& text) {
  Put(bytes, text.size());
  bytes += text;
}

void Put(std::string& bytes, const std::vector<std::string>& texts) {
  Put(bytes, texts.size());
  for (const std::string& text : texts) Put(bytes, text);
}

template <typename Plain>
Plain Take(std::string_view& bytes) {
  Plain value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

std::string TakeText(std::string_view& bytes) {
  const auto size = Take<size_t>(bytes);
  std::string text(bytes.substr(0, size));
  bytes.remove_prefix(size);
  return text;
}

std::vector<std::string> TakeTexts(std::string_view& bytes) {
  std::vector<std::string> texts(Take<size_t>(bytes));
  for (std::string& text : texts) text = TakeText(bytes);
  return texts;
}

}  // namespace

bool Send(int socket, const Order& order) {
  std::string body;
  Put(body, order.header);
  for (const Process& process : order.processes) {
    for (const std::string* text : {&process.folder, &process.log, &process.events})
      Put(body, *text);
    Put(body, process.argv);
    Put(body, process.environment);
    Put(body, process.outputs);
  }
  std::string message;
  Put(message, body);
  return SendBytes(socket, message);
}

bool Send(int socket, const Result& result) {
  std::string message;
  Put(message, result);
  return SendBytes(socket, message);
}

std::optional<Order> ReceiveOrder(int socket) {
  size_t size = 0;
  if (!ReceiveBytes(socket, &size, sizeof size)) return std::nullopt;
  std::string body(size, '\0');
  if (!ReceiveBytes(socket, body.data(), size)) return std::nullopt;
  std::string_view bytes = body;
  Order order = {Take<Order::Header>(bytes)};
  while (!bytes.empty()) {
    order.processes.push_back({TakeText(bytes), TakeText(bytes), TakeText(bytes), TakeTexts(bytes),
                               TakeTexts(bytes), TakeTexts(bytes)});
  }
  return order;
}

std::optional<Result> ReceiveResult(int socket) {
  Result result;
  return ReceiveBytes(socket, &result, sizeof result) ? std::optional(result) : std::nullopt;
}

}  // namespace cairn::supervisor
