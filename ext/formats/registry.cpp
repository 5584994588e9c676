// formats/ has a folder for each kind of file, which implements catalog/reader.h. Nothing else
// includes them.
#include <array>

#include "formats/parquet/parquet_reader.h"

namespace tokenlane {

std::span<const Reader* const> readers() {
  static const std::array kReaders{&parquet_reader()};
  return kReaders;
}

}  // namespace tokenlane
