// Each SIMD target that this CPU can run, and the scalar code, against Arrow.
#include <arrow/util/crc32.h>
#include <doctest/doctest.h>

#include <limits>
#include <numeric>
#include <string>

#include "formats/parquet/page_stream.h"
#include "kit/arrow_files.h"
#include "kit/loading.h"
#include "kit/pages.h"
#include "simd/crc32.h"
#include "support/random.h"

namespace tokenlane::kit {
namespace {

void pack_bits(const std::vector<uint32_t>& values, int width, FileBytes& out) {
  const size_t first = out.size();
  out.resize(first + divide_up(std::ssize(values) * width, 8));
  for (size_t bit = 0; bit < values.size() * width; ++bit) {
    out[first + (bit / 8)] |= ((values[bit / width] >> (bit % width)) & 1) << (bit % 8);
  }
}

Buffer packed(const std::vector<uint32_t>& values, int width) {
  FileBytes bytes;
  pack_bits(values, width, bytes);
  return padded(bytes);
}

std::vector<uint32_t> random_below(int64_t bound, size_t count, Random& random) {
  std::vector<uint32_t> values(count);
  for (uint32_t& value : values) value = random.below(bound);
  return values;
}

// Packed runs of several lengths, with repeated values between them.
EncodedValues dictionary_page(int width, int64_t largest_id) {
  Random random{Key(width)};
  EncodedValues page{.encoding = parquet::Encoding::RLE_DICTIONARY,
                     .dictionary_size = 1 << std::min(width, 10)};
  page.dictionary = padded(bytes_of(random_below(largest_id + 1, page.dictionary_size, random)));
  FileBytes bytes{static_cast<uint8_t>(width)};
  for (const int groups : {1, 2, 63, 5}) {
    bytes.push_back(2 * 11);
    pack_bits(random_below(page.dictionary_size, 1, random), (width + 7) / 8 * 8, bytes);
    bytes.push_back((2 * groups) + 1);
    pack_bits(random_below(page.dictionary_size, size_t{8} * groups, random), width, bytes);
    page.count += 11 + (8 * groups);
  }
  page.bytes = padded(bytes);
  return page;
}

template <typename T>
std::vector<int64_t> read_with(const Loops& loops, MemoryStore& store, int& width) {
  const Index index = index_of(store);
  const ChunkRef chunk{index.files[0].get()};
  Workspace workspace{std::stop_token()};
  TokenDecoder<T> decoder(chunk.column().leaf, 0, pool(), loops);
  std::vector<T> tokens;
  for (PageStream pages(store, chunk, PageStream::kWholePages, workspace); pages.next();) {
    const Page page = pages.open();
    if (!page.header.is_data()) {
      decoder.set_dictionary(page);
      continue;
    }
    width = page.values[0];
    const int64_t count = page.header.values;
    tokens.resize(tokens.size() + count);
    decoder.decode(page, count, Range{0, count}, &tokens[tokens.size() - count]);
  }
  return {tokens.begin(), tokens.end()};
}

// A decoder would hide a loop that wrongly gives up, by asking Arrow. So these call the loops.
template <typename Stored, typename T>
void check_plain(bool (*convert)(const uint8_t*, int64_t, T*)) {
  Random random{Key(0)};
  for (int64_t count = 1; count <= 70; ++count) {
    const auto ids = random_below(int64_t{std::numeric_limits<T>::max()} + 1, count, random);
    std::vector<Stored> values(ids.begin(), ids.end());
    values[random.below(count)] = std::numeric_limits<T>::max();
    const EncodedValues page{.leaf = {.physical_type = sizeof(Stored) == 4 ? parquet::Type::INT32
                                                                           : parquet::Type::INT64},
                             .count = static_cast<int32_t>(count),
                             .bytes = padded(bytes_of(values))};
    std::vector<T> out(count);
    REQUIRE(convert(page.bytes.data(), count, out.data()));
    REQUIRE(out == by_arrow<T>(page, {0, count}));

    for (size_t bit = std::numeric_limits<T>::digits; bit < 8 * sizeof(Stored); ++bit) {
      std::vector<Stored> bad = values;
      bad[random.below(count)] |= Stored{1} << bit;
      REQUIRE_FALSE(convert(padded(bytes_of(bad)).data(), count, out.data()));
    }
  }
}

}  // namespace

TEST_CASE("the targets include SIMD, and end with the scalar one") {
  std::string names;
  for (const Loops& loops : usable_loops()) names += std::string(" ") + loops.name;
  MESSAGE("targets:", names);
  CHECK(usable_loops().size() > 1);
  CHECK(names.ends_with(" scalar"));
}

TEST_CASE_TEMPLATE("every bit of an index counts, at every width", T, uint16_t, int32_t) {
  for (int width = 1; width <= 32; ++width) {
    CAPTURE(width);
    Random random{Key(width)};
    // Only the entries in use are written, so the rest of the dictionary takes no memory.
    const uint32_t size = 1U << std::min(width, 26);
    const Buffer dictionary = pool().take(int64_t{size} * int64_t{sizeof(T)});
    std::vector<uint32_t> indices = random_below(size, 200, random);
    indices.back() = size - 1;
    std::vector<T> expected;
    for (const uint32_t index : indices) {
      expected.push_back(dictionary.data<T>()[index] = static_cast<T>(mix(index)));
    }
    for (const Loops& loops : usable_loops()) {
      INFO(std::string(loops.name));
      std::vector<T> out(indices.size());
      const auto look_up = [&](const std::vector<uint32_t>& these, uint32_t entries) {
        return loops.writing<T>().look_up(packed(these, width).data(), width, std::ssize(these) / 8,
                                          dictionary.data<T>(), entries, out.data());
      };
      REQUIRE(look_up(indices, size));
      REQUIRE(out == expected);
      REQUIRE_FALSE(look_up(indices, size - 1));
      for (int bit = 0; bit < 8 * width; ++bit) {
        std::vector<uint32_t> one_bit(8);
        one_bit[bit / width] = 1U << (bit % width);
        REQUIRE_FALSE(look_up(one_bit, 1));
      }
    }
  }
}

TEST_CASE_TEMPLATE("any range of indices equals Arrow's, at every width", T, uint16_t, int32_t) {
  for (int width = 0; width <= 32; ++width) {
    CAPTURE(width);
    const EncodedValues page = dictionary_page(width, std::numeric_limits<T>::max());
    Random random{Key(width)};
    std::vector<Range> ranges{{0, page.count}};
    while (ranges.size() < 30) {
      const int64_t begin = random.below(page.count);
      ranges.push_back({begin, begin + 1 + random.below(page.count - begin)});
    }
    for (const Range wanted : ranges) {
      const auto expected = by_arrow<T>(page, wanted);
      REQUIRE(expected.has_value());
      for (const Loops& loops : usable_loops()) {
        INFO(std::string(loops.name), " from ", wanted.begin, " to ", wanted.end);
        REQUIRE(by_loops<T>(page, wanted, loops) == expected);
      }
    }
  }
}

TEST_CASE_TEMPLATE("plain values equal Arrow's, and none is narrowed", T, uint16_t, int32_t) {
  for (const Loops& loops : usable_loops()) {
    INFO(std::string(loops.name));
    check_plain<uint32_t>(loops.writing<T>().from_int32);
    check_plain<uint64_t>(loops.writing<T>().from_int64);
  }
}

TEST_CASE("checksums equal Arrow's, at any length and alignment") {
  Random random{Key(0)};
  FileBytes bytes(5000);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.below(256));
  for (size_t size = 0; size < 4900; size += 1 + (size / 600 * 90)) {
    const Bytes some(&bytes[size % 17], size);
    REQUIRE(crc32_of(some) == arrow::internal::crc32(0, some.data(), size));
  }
}

TEST_CASE("widening keeps ids over 32,767") {
  for (const Loops& loops : usable_loops()) {
    INFO(std::string(loops.name));
    for (int count = 1; count <= 70; ++count) {
      std::vector<uint16_t> values(count);
      std::iota(values.begin(), values.end(), 65'536 - count);
      std::vector<int32_t> out(count);
      loops.widen(values.data(), count, out.data());
      REQUIRE(std::ranges::equal(out, values));
    }
  }
}

TEST_CASE("sending and counting are right at any alignment") {
  for (const Loops& loops : usable_loops()) {
    INFO(std::string(loops.name));
    for (int count = 0; count <= 70; ++count) {
      std::vector<int32_t> values(count);
      std::iota(values.begin(), values.end(), -30);
      REQUIRE(loops.count_other(values.data(), count, 0) == count - (count > 30 ? 1 : 0));
      for (int skipped = 0; skipped < 16; ++skipped) {
        std::vector<int32_t> narrow(skipped + count);
        std::vector<int64_t> wide(skipped + count);
        loops.send_int32(values.data(), count, narrow.data() + skipped);
        loops.send_int64(values.data(), count, wide.data() + skipped);
        REQUIRE(std::ranges::equal(std::span(narrow).subspan(skipped), values));
        REQUIRE(std::ranges::equal(std::span(wide).subspan(skipped), values));
      }
    }
  }
}

TEST_CASE("files from Arrow's writer read as with Arrow's reader, at each width that it uses") {
  for (int width = 1; width <= 18; ++width) {
    CAPTURE(width);
    Rows rows(1, std::vector<int64_t>(std::max((1 << (width - 1)) + 1, 300)));
    for (size_t i = 0; i < rows[0].size(); ++i) rows[0][i] = i % ((1 << (width - 1)) + 1);
    Random{Key(width)}.shuffle(std::span(rows[0]));
    const FileBytes file = write_with_arrow(rows, {.int64 = width % 2 == 1});
    const auto expected = read_with_arrow(file);
    REQUIRE(expected == rows);
    MemoryStore store(file);
    for (const Loops& loops : usable_loops()) {
      INFO(std::string(loops.name));
      int found = 0;
      REQUIRE(read_with<int32_t>(loops, store, found) == rows[0]);
      if (width <= 16) REQUIRE(read_with<uint16_t>(loops, store, found) == rows[0]);
      REQUIRE(found == width);
    }
  }
}

}  // namespace tokenlane::kit
