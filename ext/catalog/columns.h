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

  void add(Field field) { fields_.push_back(std::move(field)); }
  [[nodiscard]] const Field& operator[](size_t number) const { return fields_[number]; }

  // "input_ids", else "tokens", else the only list of integers that is no mask, else empty.
  [[nodiscard]] std::string default_column() const;

  // A column's number, in the order added. An empty name asks for the default column. Throws
  // DataError if there is none that fits.
  [[nodiscard]] size_t find(const std::string& name, Role role) const;

 private:
  [[nodiscard]] const Field* named(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> token_lists() const;
  [[nodiscard]] std::string advice(Role role) const;
  [[nodiscard]] std::string advice_for_tables() const;

  std::string path_;
  std::vector<Field> fields_;
};

}  // namespace tokenlane
