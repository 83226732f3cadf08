// C++ functions and classes as Python's. Arguments and results go through python_objects.h.
#pragma once

#include <exception>
#include <string>
#include <type_traits>
#include <utility>

#include "worker/export/python/python_objects.h"

namespace cairn::python {

// Raises the Python exception that stands for `error`. The module defines it.
void Raise(const std::exception& error);

// Runs `body` for a caller in Python, whose frames no C++ exception may reach.
PyObject* Guarded(auto body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Object().NewReference();
    } else {
      return ToPython(body()).NewReference();
    }
  } catch (const std::exception& error) {
    Raise(error);
    return nullptr;
  } catch (const Raised&) {
    return nullptr;
  }
}

// Its parameters are positional. It is made once for a process, and never freed.
template <typename Result, typename... Parameters>
Object Function(const char* name, Result (*function)(Parameters...)) {
  const PyCFunction enter = [](PyObject* address, PyObject* arguments) {
    constexpr Py_ssize_t kCount = sizeof...(Parameters);
    if (PyTuple_Size(arguments) != kCount)
      return PyErr_Format(PyExc_TypeError, "expected %zd arguments, not %R", kCount, arguments);
    const auto call = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return reinterpret_cast<decltype(function)>(PyLong_AsVoidPtr(address))(
          FromPython<std::decay_t<Parameters>>(
              Object::Borrowed(PyTuple_GetItem(arguments, kIndex)))...);
    };
    return Guarded([&] { return call(std::index_sequence_for<Parameters...>()); });
  };
  const Object address(PyLong_FromVoidPtr(reinterpret_cast<void*>(function)));
  auto* const definition = new PyMethodDef{name, enter, METH_VARARGS};
  return Object(PyCFunction_New(definition, address.get()));
}

// A class or a module that is being filled. Methods and accessors are lambdas that capture nothing,
// and their first parameter is the object.
class Scope {
 public:
  explicit Scope(const Object& owner) : owner_(owner) {}

  template <typename T>
  const Scope& Set(const char* name, const T& value) const {
    Succeed(PyObject_SetAttrString(owner_.get(), name, ToPython(value).get()));
    return *this;
  }

  // A function that is written in C does not get its object by itself, as one in Python does.
  const Scope& Method(const char* name, auto method) const {
    return Set(name, Invoke(Imported("functools", "partialmethod"), Function(name, +method)));
  }

  // From a getter, and perhaps a setter.
  const Scope& Property(const char* name, auto... accessors) const {
    return Set(name, Invoke(Imported("builtins", "property"), Function(name, +accessors)...));
  }

  // A class whose objects hold a T, and are made only by ToPython. `full_name` must stay alive.
  template <typename T>
  Scope NewClass(const char* full_name) const {
    const destructor destroy = [](PyObject* object) {
      reinterpret_cast<Instance<T>*>(object)->content.~T();
      PyObject_Free(object);
      Py_DecRef(reinterpret_cast<PyObject*>(Instance<T>::type));
    };
    PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)}, {}};
    PyType_Spec spec = {full_name, sizeof(Instance<T>), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    const Object type(PyType_FromSpec(&spec));
    Instance<T>::type = reinterpret_cast<PyTypeObject*>(type.NewReference());
    Set(FromPython<std::string>(type.Attribute("__name__")).c_str(), type);
    return Scope(type);
  }

 private:
  Object owner_;
};

}  // namespace cairn::python
