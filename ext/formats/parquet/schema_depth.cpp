#include "formats/parquet/schema_depth.h"

#include <vector>

#include "formats/parquet/thrift.h"

namespace tokenlane {
namespace {

// Field numbers of parquet.thrift.
constexpr int64_t kSchema = 2;
constexpr int64_t kChildren = 5;

int32_t read_children(ThriftReader& in) {
  int32_t children = 0;
  in.fields([&](int64_t id) {
    if (id == kChildren) {
      children = in.int32();
    } else {
      in.skip();
    }
  });
  return children;
}

}  // namespace

bool schema_is_too_deep(Bytes footer) {
  // The schema lists its nodes depth first. These are the children to come of each open group.
  std::vector<int32_t> open;
  const auto too_deep = [&] { return std::ssize(open) > kMaxSchemaDepth; };
  try {
    ThriftReader in(footer);
    for (int64_t id = 0; in.next_field(id) && id != kSchema;) in.skip();
    in.items([&] {
      const int32_t children = read_children(in);
      if (too_deep()) return;
      while (!open.empty() && open.back() == 0) open.pop_back();
      if (!open.empty()) --open.back();
      if (children > 0) open.push_back(children);
    });
  } catch (const Malformed&) {
    return too_deep();
  }
  return too_deep();
}

}  // namespace tokenlane
