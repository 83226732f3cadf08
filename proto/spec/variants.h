// Helpers for code that uses the variants in proto/params, such as params::Loss.
#pragma once

#include <string_view>
#include <variant>

namespace cairn::params {

// The alternative's name, as users write it after `type:`.
template <typename... Alternatives>
std::string_view TypeOf(const std::variant<Alternatives...>& variant) {
  constexpr std::string_view kTypes[] = {Alternatives::kType...};
  return kTypes[variant.index()];
}

// Joins lambdas for std::visit, which then does not compile if an alternative is forgotten.
template <typename... Lambdas>
struct Cases : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Cases(Lambdas...) -> Cases<Lambdas...>;

}  // namespace cairn::params
