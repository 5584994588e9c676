// Finding a column in a file's schema, whichever way the writer laid its lists out.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "catalog/leaf.h"

namespace arrow {
class DataType;
}
namespace parquet {
class FileMetaData;
}

namespace tokenlane {

class Schema {
 public:
  // A column as users name it: at the top, or "a.b" inside a struct.
  struct Field {
    std::string name;
    std::shared_ptr<arrow::DataType> type;
    int leaf_number = -1;  // Of its first leaf.
    Leaf leaf;
  };

  // `path` is for messages.
  Schema(const parquet::FileMetaData& footer, std::string path);

  // "input_ids", else "tokens", else the only list of integers that is no mask, else empty.
  [[nodiscard]] std::string default_column() const;

  // An empty name asks for the default column. Throws DataError if there is none that fits.
  [[nodiscard]] const Field& find(const std::string& name, Role role) const;

 private:
  [[nodiscard]] const Field* named(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> token_lists() const;
  [[nodiscard]] std::string advice(Role role) const;
  [[nodiscard]] std::string advice_for_tables() const;

  std::string path_;
  std::vector<Field> fields_;
};

}  // namespace tokenlane
