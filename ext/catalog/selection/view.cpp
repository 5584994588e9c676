#include "catalog/selection/view.h"

#include <algorithm>

#include "catalog/by_token.h"
#include "catalog/file_view.h"
#include "catalog/selection/chosen_read.h"

namespace tokenlane {
namespace {

constexpr size_t kSectionsAtOnce = 4;

// The tokens and the columns that have a value for each. Any other is as it is stored.
bool follows_tokens(const ChunkRef& chunk) {
  return chunk.column_number == 0 || chunk.column().leaf.role == Role::kAligned;
}

// Leaves of each row's length what the runs have of it. The first row begins at token `start`.
void cut_to(std::span<const Run> runs, int64_t start, std::span<int64_t> lengths) {
  RunCursor cursor(runs);
  for (int64_t& length : lengths) {
    start += length;
    length = cursor.chosen_of({start - length, start}).size();
  }
}

std::vector<Run> all_of(const EachRun& each_run) {
  std::vector<Run> runs;
  each_run([&](const Run& run) { runs.push_back(run); });
  return runs;
}

class View final : public FileView {
 public:
  View(const std::shared_ptr<const IndexedFile>& stored, ChosenFile chosen)
      : FileView(stored, stored->reader->format().has_row_groups), chosen_(std::move(chosen)) {
    check_sections();
    count_chosen();
    for (const auto& [key, bins] : stored_->bins) {
      if (key.ends_with(chosen_.tag))
        file_.bins[key.substr(0, key.size() - chosen_.tag.size())] = bins;
    }
  }

  void scan_lengths(Store& store, ChunkRef chunk, Workspace& workspace,
                    const OnLengths& on_lengths) const override {
    std::vector<int64_t> lengths = read_row_lengths(store, as_stored(chunk), workspace);
    if (follows_tokens(chunk)) cut_to(runs_in(store, sections_of(chunk), workspace), 0, lengths);
    on_lengths(lengths);
  }

  std::vector<int64_t> document_lengths(Store& store, ChunkRef chunk, Range documents,
                                        Workspace& workspace) const override {
    const std::vector<Run> runs =
        all_of(runs_for(store, chunk, Axis::kDocuments, documents, workspace));
    const Range stored = stored_range(runs, Axis::kDocuments, documents);
    const SliceRequest first{as_stored(chunk), Axis::kDocuments, {stored.begin, stored.begin + 1}};
    std::vector<int64_t> lengths =
        stored_->reader->document_lengths(store, first.chunk, stored, workspace);
    const int64_t start =
        stored.begin == 0 ? 0 : read_slice(store, ChunkCache(), first, workspace).before.tokens;
    cut_to(runs, start, lengths);
    std::erase(lengths, 0);
    return lengths;
  }

  std::unique_ptr<PendingRead<Slice>> read_tokens(Store& store, const ChunkCache& cache,
                                                  const SliceRequest& request,
                                                  Workspace& workspace) const override {
    SliceRequest inner = request;
    inner.chunk = as_stored(request.chunk);
    if (!follows_tokens(request.chunk)) {
      return stored_->reader->read_tokens(store, cache, inner, workspace);
    }
    if (request.axis == Axis::kRows) {
      const Slice rows = read_slice(store, cache, inner, workspace);
      const auto before = [&](int64_t more) {
        return chosen_before(store, request.chunk, rows.before.documents + more, workspace);
      };
      inner.axis = Axis::kDocuments;
      inner.range = {before(0), before(rows.pieces.size())};
    }
    return read_chosen(store, cache, inner,
                       runs_for(store, request.chunk, inner.axis, inner.range, workspace),
                       workspace);
  }

  std::vector<Range> stored_runs(Store& store, Axis axis, const Workspace& workspace) const {
    std::vector<Range> all;
    int64_t start = 0;
    for (ChunkRef chunk{&file_}; chunk.row_group < std::ssize(chunk.column().chunks);
         ++chunk.row_group) {
      for (const Run& run : runs_in(store, sections_of(chunk), workspace)) {
        all.push_back({start + run.stored.on(axis), start + (run.stored + run.size).on(axis)});
      }
      start += along(axis, as_stored(chunk).end());
    }
    return all;
  }

 private:
  using Sections = std::span<const Section>;

  [[nodiscard]] Sections sections_of(const ChunkRef& chunk) const {
    return std::ranges::equal_range(chosen_.sections, chunk.row_group, {}, &Section::row_group);
  }

  // The one before it in the file, or one with nothing in it.
  [[nodiscard]] Section previous(const Section& section) const {
    return &section == chosen_.sections.data() ? Section{} : (&section)[-1];
  }

  [[nodiscard]] Place start_of(const Section& section) const {
    const Section before = previous(section);
    return before.row_group == section.row_group ? before.end() : Place{};
  }

  void check_sections() const {
    for (const Section& section : chosen_.sections) {
      const Section before = previous(section);
      const Place start = start_of(section);
      const auto fits = [&](const Chunk& chunk) {
        return section.tokens > start.tokens && section.tokens <= chunk.tokens &&
               section.documents > start.documents && section.documents <= section.tokens &&
               section.documents <= chunk.documents && section.bytes_end > before.bytes_end &&
               section.bytes_end - before.bytes_end < kMiB;
      };
      if (file_.columns.empty() || section.row_group < before.row_group ||
          section.row_group >= std::ssize(file_.columns[0].chunks) ||
          !fits(file_.columns[0].chunks[section.row_group])) {
        throw DataError(unusable("it does not fit the data"));
      }
    }
  }

  void count_chosen() {
    for (int32_t number = 0; number < std::ssize(file_.columns); ++number) {
      if (!follows_tokens({&file_, number})) continue;
      std::vector<Chunk>& chunks = file_.columns[number].chunks;
      for (Chunk& chunk : chunks) chunk.tokens = chunk.documents = 0;
      for (const Section& section : chosen_.sections) {
        chunks[section.row_group].tokens = section.tokens;
        chunks[section.row_group].documents = section.documents;
      }
      // Budgets go by this, and a load holds only so much of the file at once.
      for (int32_t group = 0; group < std::ssize(chunks); ++group) {
        const int64_t stored = stored_->columns[number].chunks[group].tokens;
        const int64_t at_once = std::min(stored, 2 * chunks[group].tokens);
        chunks[group].stored_bytes = scale(chunks[group].stored_bytes, at_once, stored + 1);
      }
    }
  }

  // The runs that have something of a range of the chosen.
  EachRun runs_for(Store& store, const ChunkRef& chunk, Axis axis, Range range,
                   const Workspace& workspace) const {
    if (range.empty()) return fetch_runs(store, {}, workspace);
    const Sections all = sections_of(chunk);
    const auto end_of = [&](const Section& it) { return it.end().on(axis); };
    const auto last = std::ranges::lower_bound(all, range.end, {}, end_of);
    if (last == all.end()) throw misplaced_rows(chunk);
    const Sections sections{std::ranges::upper_bound(all, range.begin, {}, end_of), last + 1};
    return [axis, range, each_run = fetch_runs(store, sections, workspace)](const OnRun& on_run) {
      each_run([&](const Run& run) {
        const Range own{run.chosen.on(axis), (run.chosen + run.size).on(axis)};
        if (!range.within(own).empty()) on_run(run);
      });
    };
  }

  // How many chosen documents come before a stored one.
  int64_t chosen_before(Store& store, const ChunkRef& chunk, int64_t document,
                        const Workspace& workspace) const {
    const Sections all = sections_of(chunk);
    const auto section = std::ranges::upper_bound(all, document, {}, &Section::stored_documents);
    if (section == all.end()) return chunk.chunk().documents;
    int64_t before = start_of(*section).documents;
    for (const Run& run : runs_in(store, {section, 1}, workspace)) {
      before += std::clamp<int64_t>(document - run.stored.documents, 0, run.size.documents);
    }
    return before;
  }

  std::vector<Run> runs_in(Store& store, Sections sections, const Workspace& workspace) const {
    return all_of(fetch_runs(store, sections, workspace));
  }

  // A read that waits for its turn holds only the first few sections, and mostly those are all.
  EachRun fetch_runs(Store& store, Sections sections, const Workspace& workspace) const {
    return [this, &store, sections, stop = workspace.stop,
            first = read(store, some_of(sections), workspace.stop)](const OnRun& on_run) {
      std::vector<Run> runs;
      for (Sections rest = sections; !rest.empty(); rest = rest.subspan(some_of(rest).size())) {
        const size_t known = runs.size();  // The last before, which the next must not overlap.
        const bool is_held = rest.size() == sections.size();
        decode(some_of(rest), is_held ? first : read(store, some_of(rest), stop), runs);
        std::ranges::for_each(std::span(runs).subspan(known), on_run);
        runs.erase(runs.begin(), runs.end() - 1);
      }
    };
  }

  static Sections some_of(Sections sections) {
    return sections.first(std::min(sections.size(), kSectionsAtOnce));
  }

  std::vector<uint8_t> read(Store& store, Sections sections, const std::stop_token& stop) const
      try {
    if (sections.empty()) return {};
    const Range range{chosen_.first_byte + previous(sections.front()).bytes_end,
                      chosen_.first_byte + sections.back().bytes_end};
    return chosen_.runs->read(store, range, stop);
  } catch (const Malformed& cause) {
    throw SelectionLost(unusable(cause.what()));
  }

  void decode(Sections sections, Bytes bytes, std::vector<Run>& runs) const try {
    ByteReader reader(bytes);
    for (const Section& section : sections) {
      const Bytes own = reader.take(section.bytes_end - previous(section).bytes_end);
      if (hash_runs(own) != section.hash) throw Malformed("a checksum does not match");
      decode_runs(own, start_of(section), section, stored_->columns[0].chunks[section.row_group],
                  runs);
    }
  } catch (const Malformed& cause) {
    throw SelectionLost(unusable(cause.what()));
  }

  [[nodiscard]] std::string unusable(const std::string& cause) const {
    return text(chosen_.runs->path(), ": the selection of ", file_.info.path,
                " cannot be used: ", cause,
                ". Delete that file if it is there, and start the job again.");
  }

  ChosenFile chosen_;
};

}  // namespace

std::shared_ptr<const IndexedFile> view_of(const std::shared_ptr<const IndexedFile>& stored,
                                           ChosenFile chosen) {
  return FileView::entry_of(std::make_shared<const View>(by_token(stored), std::move(chosen)));
}

std::vector<Range> stored_runs(Store& store, const IndexedFile& file, Axis axis,
                               const Workspace& workspace) {
  if (file.columns.empty()) return {};
  if (const auto* view = dynamic_cast<const View*>(file.reader)) {
    return view->stored_runs(store, axis, workspace);
  }
  int64_t size = 0;
  for (ChunkRef chunk{&file}; chunk.row_group < std::ssize(chunk.column().chunks);
       ++chunk.row_group) {
    size += along(axis, chunk.end());
  }
  return {{0, size}};
}

}  // namespace tokenlane
