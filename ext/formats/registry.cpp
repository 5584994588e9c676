// formats/ has a folder for each kind of file, which implements the Reader of catalog/reader.h.
// Nothing outside includes them.
#include <vector>

#include "formats/flat/flat_formats.h"
#include "formats/ipc/ipc_reader.h"
#include "formats/parquet/parquet_reader.h"

namespace tokenlane {

std::span<const Reader* const> readers() {
  // Never destroyed, since threads may outlive main(). Parquet stays first, and the format that
  // takes any array stays last.
  static const auto& all = *new std::vector<const Reader*>{
      make_parquet_reader().release(),    //
      make_ipc_reader().release(),        //
      make_neox_reader().release(),       //
      make_megatron_reader().release(),   //
      make_datatrove_reader().release(),  //
      make_dolma_reader().release(),      //
      make_npy_shard_reader().release(),  //
      make_lone_array_reader().release(),
  };
  return all;
}

}  // namespace tokenlane
