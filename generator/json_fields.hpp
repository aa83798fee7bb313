// Strict conversion between JSON objects and the structs that list their fields.
//
// Such a struct has an overload `for_each_field(value, visit)`, which calls `visit(name, member)`.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include "generator/names.hpp"

namespace tilewright {

/// Keeps keys in the order of insertion.
using Json = nlohmann::ordered_json;

/// A value as an error message quotes it.
inline std::string quoted(const Json& value) {
  constexpr std::size_t limit = 60;
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= limit ? text : text.substr(0, limit) + "...";
}

template <class T>
void read_value(const Json& json, T& value) {
  if constexpr (std::is_enum_v<T>) {
    value = named<T>(json.is_string() ? json.get<std::string>() : quoted(json));
  } else if constexpr (std::is_same_v<T, bool>) {
    const std::string text = json.is_string() ? lower_case(json.get<std::string>()) : quoted(json);
    if (text != "true" && text != "false") refuse("expected true or false, not {}", quoted(json));
    value = text == "true";
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!json.is_string()) refuse("expected text, not {}", quoted(json));
    value = json.get<std::string>();
  } else {
    const double number = json.is_number() ? json.get<double>() : NAN;
    if (number != std::floor(number)) refuse("expected a whole number, not {}", quoted(json));
    // A double holds every whole number up to 2^53.
    if (std::abs(number) > std::min(0x1p53, double(std::numeric_limits<T>::max()))) {
      refuse("{} is out of range", quoted(json));
    }
    value = static_cast<T>(number);
  }
}

template <class T>
void read_value(const Json& json, std::optional<T>& value) {
  read_value(json, value.emplace());
}

template <class T>
Json value_to_json(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <class T>
Json value_to_json(const std::optional<T>& value) {
  return value ? value_to_json(*value) : Json();
}

/// Moves the field `key`, if it is there, out of `object`. Errors name the key.
template <class T>
bool take_field(Json& object, const char* key, T& value) {
  const auto found = object.find(key);
  if (found == object.end()) return false;
  try {
    read_value(*found, value);
  } catch (const InputError& error) {
    refuse("key '{}': {}", key, error.what());
  }
  object.erase(found);
  return true;
}

template <class T>
void take_required_field(Json& object, const char* key, T& value) {
  if (!take_field(object, key, value)) refuse("key '{}' is missing", key);
}

template <class T>
void take_fields(Json& object, T& value) {
  for_each_field(value, [&](const char* key, auto& member) { take_field(object, key, member); });
}

template <class T>
void put_fields(Json& object, T value) {
  for_each_field(value, [&](const char* key, const auto& member) { object[key] = value_to_json(member); });
}

/// A copy to take fields from, with its keys in lower case.
inline Json object_to_read(const Json& json) {
  if (!json.is_object()) refuse("expected an object, not {}", quoted(json));
  Json object = Json::object();
  for (const auto& [key, value] : json.items()) {
    if (!object.emplace(lower_case(key), Json(value)).second) refuse("key {} appears twice", quoted(Json(key)));
  }
  return object;
}

/// Call it once all known fields are taken.
inline void refuse_other_fields(const Json& object) {
  if (!object.empty()) refuse("unknown key {}", quoted(Json(object.begin().key())));
}

}  // namespace tilewright
