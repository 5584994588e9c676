// A data file of any format with its partners, as one input of a fuzzer. write_seeds.py writes
// these.
#pragma once

#include <arrow/util/compression.h>

#include <memory>

#include "fuzz/target.h"
#include "kit/loading.h"

namespace tokenlane::kit {

// This comes first. Each file follows its size in two bytes: the data, then the format's partners,
// then any further ones.
struct BundleInput {
  uint8_t format;  // Its number in the registry, after Parquet.
  uint8_t dtype;
  uint8_t delimiter;
  uint8_t extra_column;
};

// An input holds such a partner decompressed, since its checksum would stop every mutation.
inline FileBytes gzipped(const FileBytes& plain) {
  const auto codec = arrow::util::Codec::Create(arrow::Compression::GZIP).ValueOrDie();
  FileBytes stored(codec->MaxCompressedLen(std::ssize(plain), plain.data()));
  stored.resize(
      *codec->Compress(std::ssize(plain), plain.data(), std::ssize(stored), stored.data()));
  return stored;
}

struct Bundle {
  // Adds the files to `store`, with names that start with `prefix`. Throws EndOfBytes.
  Bundle(ByteReader input, MemoryStore& store, const std::string& prefix = "") {
    const auto given = take<BundleInput>(input);
    listed.reader = readers()[1 + (given.format % (readers().size() - 1))];
    if (given.dtype % 9 != 0) {
      listed.hints.bits = 8 << (given.dtype % 9 % 4);
      listed.hints.is_unsigned = given.dtype % 9 > 4 ? 1 : 0;
    }
    if (given.delimiter % 3 == 1) listed.hints.ends_with = 7;
    if (given.delimiter % 3 == 2) listed.hints.starts_with = 7;
    if (given.extra_column % 3 == 1) columns.push_back({"labels", Role::kAligned});
    if (given.extra_column % 3 == 2) columns.push_back({"loss_mask", Role::kAligned});

    const auto next_file = [&] {
      const Bytes bytes = input.take(take<uint16_t>(input));
      return FileBytes(bytes.begin(), bytes.end());
    };
    data = next_file();
    listed.info = store.add(prefix + "data", data);
    const Format& format = listed.reader->format();
    for (const std::string& ending : format.partners) {
      const FileBytes bytes = ending.ends_with(".gz") ? gzipped(next_file()) : next_file();
      const bool is_there =
          !bytes.empty() || std::ssize(listed.partners) < format.required_partners;
      listed.partners.push_back(is_there ? store.add(prefix + ending, bytes) : FileInfo{});
    }
    while (input.rest().size() >= 2) {
      const FileBytes bytes = next_file();
      const std::string path = text(prefix, "further ", listed.partners.size());
      listed.partners.push_back(bytes.empty() ? FileInfo{} : store.add(path, bytes));
    }
  }

  ListedFile listed;
  std::vector<WantedColumn> columns{{}};
  FileBytes data;
};

}  // namespace tokenlane::kit
