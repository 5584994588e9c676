// `derive_seeds FOLDER` fills the other targets' folders from the files in FOLDER/parquet.
#include <filesystem>
#include <fstream>
#include <initializer_list>

#include "catalog/selection/choose.h"
#include "catalog/sidecar.h"
#include "formats/parquet/levels.h"
#include "formats/parquet/page_stream.h"
#include "fuzz/sidecar_sample.h"
#include "fuzz/streams.h"
#include "fuzz/target.h"
#include "tokens/prepare.h"

namespace tokenlane::kit {
namespace {

namespace fs = std::filesystem;

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof(T)};
}

uint16_t small(auto number) { return static_cast<uint16_t>(number); }

void save(const fs::path& path, std::initializer_list<Bytes> parts) {
  fs::create_directories(path.parent_path());
  std::ofstream out(path, std::ios::binary);
  for (const Bytes part : parts) {
    out.write(reinterpret_cast<const char*>(part.data()), std::ssize(part));
  }
}

void split_into_pages(const fs::path& path, const fs::path& folder) {
  const FileBytes file = read_file(path);
  MemoryStore store(file);
  const Index index = index_of(store);
  const ChunkRef chunk{index.files[0].get()};
  const Leaf& leaf = chunk.column().leaf;
  Workspace workspace{std::stop_token()};
  FileBytes dictionary;
  int32_t dictionary_size = 0;
  PageRows rows;
  for (PageStream pages(store, chunk, PageStream::kWholePages, workspace); pages.next();) {
    const std::string name = text(path.stem().string(), "-", pages.offset());
    const Page page = pages.open();
    save(folder / "page_header" / name,
         {Bytes(file).subspan(pages.offset(), page.header.header_bytes)});
    if (!page.header.is_data()) {
      dictionary.assign(page.values.begin(), page.values.end());
      dictionary_size = page.header.values;
      continue;
    }
    read_levels(page, leaf, chunk.chunk().rows, rows);
    const LevelsInput levels{small(page.header.values), small(chunk.chunk().rows),
                             small(page.repetition.size()),
                             static_cast<uint8_t>(leaf.item_definition),
                             static_cast<uint8_t>(leaf.max_definition - leaf.item_definition)};
    save(folder / "levels" / name, {bytes_of(levels), page.repetition, page.definition});
    const ValuesInput values{.physical_type = static_cast<uint8_t>(leaf.physical_type),
                             .is_unsigned = leaf.is_unsigned,
                             .encoding = static_cast<int16_t>(page.header.encoding),
                             .count = small(rows.items - rows.null_count),
                             .dictionary_size = small(dictionary_size),
                             .dictionary_bytes = small(dictionary.size())};
    save(folder / "values" / name, {bytes_of(values), dictionary, page.values});
  }
}

void save_sidecar(const Index& index, const fs::path& path) {
  const std::vector<uint8_t> bytes = encode_sidecar(index);
  std::ofstream(path, std::ios::binary) << std::string(bytes.begin(), bytes.end());
}

void save_sidecars(const fs::path& folder) {
  fs::create_directories(folder);
  const SidecarSample sample;
  MemoryStore& store = *sample.store;
  for (const Bundle& bundle : sample.bundles) {
    const Index index = index_of(store, bundle.listed, bundle.columns);
    save_sidecar(index, folder / bundle.listed.info.path);
    save_sidecar(prepare_index(store, index, kBestFitCut, false, [](int64_t /*done*/) {}),
                 folder / (bundle.listed.info.path + "-counted"));
  }
  for (const bool labels : {false, true}) {
    for (const bool maps : {false, true}) {
      save_sidecar(index_of(store, kBestFitCut, labels, maps), folder / text(labels, maps));
    }
  }
}

void save_selections(const fs::path& folder) {
  const SidecarSample sample;
  const Index index = index_of(*sample.store);
  Workspace workspace{std::stop_token()};
  for (const int64_t gap : {1, 5}) {
    const std::vector<Range> documents{{0, 2}, {2 + gap, 14}, {14 + gap, 20}};
    const Choice choice = choose_documents(*sample.store, *index.files[0], documents, workspace);
    save(folder / text(gap),
         {bytes_of(choice.sections.at(0)), bytes_of(choice.sections.at(1)), choice.runs});
  }
}

}  // namespace
}  // namespace tokenlane::kit

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  for (const auto& entry : std::filesystem::directory_iterator(folder / "parquet")) {
    tokenlane::kit::split_into_pages(entry.path(), folder);
  }
  tokenlane::kit::save_sidecars(folder / "sidecar");
  tokenlane::kit::save_selections(folder / "selection");
}
