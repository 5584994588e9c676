// Choosing among a file's columns, by their names and their Arrow types.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "catalog/leaf.h"

namespace arrow {
class DataType;
}

namespace tokenlane {

class Columns {
 public:
  // A column as users name it: at the top, or "a.b" inside a struct.
  struct Field {
    std::string name;
    std::shared_ptr<arrow::DataType> type;
  };

  // `path` is for messages.
  explicit Columns(std::string path) : path_(std::move(path)) {}

  // A field `in_list` is one of structs inside a list, and so a list itself. Only a table sees it,
  // and only if no other kind of column has its name.
  void add(Field field, bool in_list = false) { fields_.push_back({std::move(field), in_list}); }
  [[nodiscard]] const Field& operator[](size_t number) const { return fields_[number]; }

  // "input_ids", else "tokens", else the only list of integers that is no mask, else empty.
  [[nodiscard]] std::string default_column() const;

  // The lists of numbers or booleans.
  [[nodiscard]] std::vector<std::string> lists() const;

  // A column's number, in the order added. An empty name asks for the default column. Throws
  // DataError if there is none that fits.
  [[nodiscard]] size_t find(const std::string& name, Role role) const;
  // Whether it is read as floats in that role, and not as the whole numbers that they equal.
  [[nodiscard]] bool keeps_floats(size_t number, Role role) const;

 private:
  struct Entry : Field {
    bool in_list = false;
  };

  [[nodiscard]] const Entry* named(const std::string& name, bool in_list = false) const;
  [[nodiscard]] std::vector<std::string> token_lists() const;
  [[nodiscard]] std::string advice(Role role) const;
  [[nodiscard]] std::string advice_for_tables() const;

  std::string path_;
  std::vector<Entry> fields_;
};

}  // namespace tokenlane
