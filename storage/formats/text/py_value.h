// Python's plain data, as pickles and literals hold it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cairn::formats {

struct PyValue {
  enum class Kind { kNone, kBool, kInt, kFloat, kString, kList, kTuple, kDict, kCall, kTensor };

  Kind kind = Kind::kNone;
  // The value of a bool or an int. For a tensor, its place in the file's list of tensors.
  int64_t integer = 0;
  double real = 0;
  std::string text;  // A string, or the name that a call names. Nothing is ever called.
  // The elements of a list or a tuple. A dict has each key followed by its value. So has a call for
  // its arguments, with None as the key of a positional one.
  std::vector<PyValue> items;

  static PyValue Bool(bool value) { return {.kind = Kind::kBool, .integer = value}; }
  static PyValue Int(int64_t value) { return {.kind = Kind::kInt, .integer = value}; }
  static PyValue Float(double value) { return {.kind = Kind::kFloat, .real = value}; }
  static PyValue String(std::string value) {
    return {.kind = Kind::kString, .text = std::move(value)};
  }
  static PyValue List(std::vector<PyValue> items = {}) {
    return {.kind = Kind::kList, .items = std::move(items)};
  }
  static PyValue Tuple(std::vector<PyValue> items) {
    return {.kind = Kind::kTuple, .items = std::move(items)};
  }
  static PyValue Dict(std::vector<std::pair<std::string, PyValue>> entries = {}) {
    PyValue dict{.kind = Kind::kDict};
    for (auto& entry : entries) dict.Add(String(std::move(entry.first)), std::move(entry.second));
    return dict;
  }
  static PyValue Tensor(int64_t index) { return {.kind = Kind::kTensor, .integer = index}; }

  bool is(Kind other) const { return kind == other; }

  std::optional<double> number() const {
    if (is(Kind::kFloat)) return real;
    if (is(Kind::kInt)) return static_cast<double>(integer);
    return std::nullopt;
  }

  // A dict's or call's value under a string key; null if there is none, or this is neither.
  const PyValue* Find(std::string_view key) const {
    if (!is(Kind::kDict) && !is(Kind::kCall)) return nullptr;
    for (size_t i = items.size(); i >= 2; i -= 2) {
      if (items[i - 2].is(Kind::kString) && items[i - 2].text == key) return &items[i - 1];
    }
    return nullptr;
  }
  // The same, and null also if the value is not of the kind `wanted`.
  const PyValue* Find(std::string_view key, Kind wanted) const {
    const PyValue* value = Find(key);
    return value != nullptr && value->is(wanted) ? value : nullptr;
  }

  void Add(PyValue key, PyValue value) {
    items.push_back(std::move(key));
    items.push_back(std::move(value));
  }

  // Replaces or adds a dict's entry.
  void Set(std::string_view key, PyValue value) {
    if (const PyValue* old = Find(key)) {
      items[old - items.data()] = std::move(value);
    } else {
      Add(String(std::string(key)), std::move(value));
    }
  }
};

}  // namespace cairn::formats
