#include "formats/parquet/page_header.h"

#include "fuzz/target.h"
#include "support/limits.h"

namespace tokenlane::kit {
namespace {

bool is_cut_short(Bytes bytes) try {
  parse_page_header(bytes);
  return false;
} catch (const EndOfBytes&) {
  return true;
}

void check(Bytes bytes) {
  PageHeader header;
  try {
    header = parse_page_header(bytes);
  } catch (const Malformed&) {
    return;
  }
  promise(header.values >= 0 && header.values <= kMaxPageValues, "values within the limit");
  for (const int32_t size : {header.stored_bytes, header.decompressed_bytes}) {
    promise(size >= 0 && size <= kMaxPageBytes, "bytes within the limit");
    promise(header.repetition_bytes >= 0 && header.definition_bytes >= 0 &&
                header.repetition_bytes <= size - header.definition_bytes,
            "levels within the page");
  }
  // A stream of pages relies on these to know when to fetch more.
  promise(!is_cut_short(bytes.first(header.header_bytes)), "its own bytes are enough");
  promise(is_cut_short(bytes.first(header.header_bytes - 1)), "fewer are not");
  promise(is_cut_short(bytes.first(header.header_bytes / 2)), "nor are half");
}

}  // namespace
}  // namespace tokenlane::kit

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tokenlane::kit::check({data, size});
  return 0;
}
