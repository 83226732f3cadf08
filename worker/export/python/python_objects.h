// Python's objects as C++ values and back, on Python's stable ABI, so that one binary loads under
// every Python from 3.10 on. (pybind11 is tied to one version, and nanobind's stable ABI starts at
// 3.12.) The caller holds the GIL.
#pragma once

#include <Python.h>

#include <concepts>
#include <cstdint>
#include <new>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

namespace cairn::python {

// Thrown when Python has an exception pending, which then goes on to the caller in Python.
struct Raised {};

// Owns one reference.
class Object {
 public:
  Object() : Object(Borrowed(Py_None)) {}
  // Takes the result of one of Python's functions, which is null if that has raised.
  explicit Object(PyObject* owned) : object_(owned) {
    if (owned == nullptr) throw Raised();
  }
  static Object Borrowed(PyObject* object) {
    Py_IncRef(object);
    return Object(object);
  }
  Object(const Object& other) : object_(other.NewReference()) {}
  Object& operator=(Object other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_DecRef(object_); }

  PyObject* get() const { return object_; }
  PyObject* NewReference() const {
    Py_IncRef(object_);
    return object_;
  }
  bool is_none() const { return object_ == Py_None; }
  Object Attribute(const char* name) const { return Object(PyObject_GetAttrString(object_, name)); }

 private:
  PyObject* object_;
};

inline Object Imported(const char* module, const char* name) {
  return Object(PyImport_ImportModule(module)).Attribute(name);
}

// For those of Python's functions that return a negative number when they raise.
inline void Succeed(int result) {
  if (result < 0) throw Raised();
}

// Becomes `bytes`, where other strings become `str`.
struct Bytes {
  std::string_view data;
};

// The Python object that holds a T. NewClass, in python_functions.h, makes its type.
template <typename T>
struct Instance {
  static inline PyTypeObject* type = nullptr;

  static bool Is(const Object& object) { return Py_IS_TYPE(object.get(), type); }
  static T& In(const Object& object) {
    if (Is(object)) return reinterpret_cast<Instance*>(object.get())->content;
    PyErr_Format(PyExc_TypeError, "expected a %R, not %R", type, object.get());
    throw Raised();
  }

  PyObject header;
  T content;
};

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept Map = requires { typename T::mapped_type; };

// Containers become lists and dicts. Any other class becomes an Instance.
template <typename T>
Object ToPython(const T& value) {
  if constexpr (std::same_as<T, Object>) {
    return value;
  } else if constexpr (std::same_as<T, bool>) {
    return Object(PyBool_FromLong(value));
  } else if constexpr (std::integral<T>) {
    return Object(PyLong_FromLongLong(value));
  } else if constexpr (std::floating_point<T>) {
    return Object(PyFloat_FromDouble(value));
  } else if constexpr (std::same_as<T, Bytes>) {
    const std::string_view bytes = value.data;
    return Object(PyBytes_FromStringAndSize(bytes.data(), bytes.size()));
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    const std::string_view text = value;  // A message may hold a path that is not UTF-8.
    return Object(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
  } else if constexpr (Optional<T>) {
    return value ? ToPython(*value) : Object();
  } else if constexpr (Map<T>) {
    const Object dict(PyDict_New());
    for (const auto& [key, item] : value)
      Succeed(PyDict_SetItem(dict.get(), ToPython(key).get(), ToPython(item).get()));
    return dict;
  } else if constexpr (std::ranges::range<const T>) {
    const Object list(PyList_New(0));
    for (const auto& item : value) Succeed(PyList_Append(list.get(), ToPython(item).get()));
    return list;
  } else {
    const Object object(PyType_GenericAlloc(Instance<T>::type, 0));
    new (&Instance<T>::In(object)) T(value);
    return object;
  }
}

template <typename... Items>
Object Tuple(const Items&... items) {
  return Object(PyTuple_Pack(sizeof...(items), ToPython(items).get()...));
}

template <typename... Arguments>
Object Invoke(const Object& function, const Arguments&... arguments) {
  return Object(PyObject_CallObject(function.get(), Tuple(arguments...).get()));
}

// Raises TypeError if the object is of another kind. A string is read from `str` or `bytes`.
template <typename T>
T FromPython(const Object& object) {
  const auto checked = [](auto number) {
    if (PyErr_Occurred() != nullptr) throw Raised();
    return number;
  };
  if constexpr (std::same_as<T, Object>) {
    return object;
  } else if constexpr (std::same_as<T, bool>) {
    return checked(PyObject_IsTrue(object.get()));
  } else if constexpr (std::integral<T>) {
    const int64_t number = checked(PyLong_AsLongLong(object.get()));
    if (std::in_range<T>(number)) return static_cast<T>(number);
    PyErr_Format(PyExc_OverflowError, "%R is too large", object.get());
    throw Raised();
  } else if constexpr (std::floating_point<T>) {
    return checked(PyFloat_AsDouble(object.get()));
  } else if constexpr (std::same_as<T, std::string>) {
    const Object bytes =
        PyUnicode_Check(object.get()) ? Object(PyUnicode_AsUTF8String(object.get())) : object;
    char* data = nullptr;
    Py_ssize_t size = 0;
    Succeed(PyBytes_AsStringAndSize(bytes.get(), &data, &size));
    return std::string(data, size);
  } else if constexpr (Optional<T>) {
    return object.is_none() ? T() : FromPython<typename T::value_type>(object);
  } else if constexpr (std::ranges::range<T>) {
    const Object items(Map<T> ? PyMapping_Keys(object.get()) : PySequence_List(object.get()));
    T all;
    for (Py_ssize_t i = 0; i < PyList_Size(items.get()); ++i) {
      const Object item = Object::Borrowed(PyList_GetItem(items.get(), i));
      if constexpr (Map<T>) {
        const Object entry(PyObject_GetItem(object.get(), item.get()));
        all[FromPython<typename T::key_type>(item)] = FromPython<typename T::mapped_type>(entry);
      } else {
        all.insert(all.end(), FromPython<typename T::value_type>(item));
      }
    }
    return all;
  } else {
    return Instance<T>::In(object);
  }
}

}  // namespace cairn::python
