#include "catalog/columns.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>

#include "support/errors.h"

namespace tokenlane {
namespace {

// NA unless `type` is a list.
arrow::Type::type item_type(const arrow::DataType& type) {
  return arrow::is_list(type.id()) ? type.field(0)->type()->id() : arrow::Type::NA;
}

// What is inside up to two levels of lists.
const arrow::DataType& cell_type(const arrow::DataType& type) {
  const arrow::DataType* cell = &type;
  for (int depth = 0; depth < 2 && arrow::is_list(cell->id()); ++depth) {
    cell = cell->field(0)->type().get();
  }
  return *cell;
}

bool fits(const arrow::DataType& type, Role role) {
  if (role == Role::kTable) {
    const arrow::Type::type cell = cell_type(type).id();
    return arrow::is_integer(cell) || arrow::is_floating(cell) || arrow::is_temporal(cell) ||
           cell == arrow::Type::BOOL || arrow::is_string(cell);
  }
  if (!arrow::is_list(type.id())) return false;
  const bool is_aligned = role == Role::kAligned;
  const arrow::Type::type item = is_aligned ? cell_type(type).id() : item_type(type);
  // pandas gives the items no type in a file whose lists are all empty.
  return arrow::is_integer(item) || item_type(type) == arrow::Type::NA ||
         (is_aligned && (arrow::is_floating(item) || item == arrow::Type::BOOL));
}

// A tensor of floats, or pandas, leaves these as floats that are whole numbers.
bool is_mask_of_floats(const Columns::Field& field) {
  return arrow::is_floating(item_type(*field.type)) &&
         (field.name.find("mask") != std::string::npos || field.name == "labels");
}

// Tokenizers save these beside the ids, and they would stream without any complaint.
bool is_no_token_column(const std::string& name) {
  return name.ends_with("mask") || name.ends_with("lengths") || name.ends_with("position_ids") ||
         name.ends_with("token_type_ids");
}

// What people have usually done when their tokens come as `type`.
const char* likely_cause(const arrow::DataType& type) {
  if (arrow::is_string(type.id())) return " It holds text: `tokenlane tokenize` makes ids of that.";
  if (arrow::is_binary_like(type.id()) || type.id() == arrow::Type::FIXED_SIZE_BINARY) {
    return " It holds bytes, or JSON text as fastparquet writes lists: save real lists, as pyarrow"
           " does.";
  }
  if (type.id() == arrow::Type::NA) return " It has only nulls: leave this file out.";
  if (arrow::is_integer(type.id())) return " It has one integer a row: save a list a document.";
  if (arrow::is_floating(item_type(type))) return " It holds floats: cast them to integers.";
  if (arrow::is_list(item_type(type))) return " It holds lists of lists: flatten each row.";
  return "";
}

// How to make a column fit a table.
std::string likely_cure(const Columns::Field& field) {
  const arrow::DataType& type = cell_type(*field.type);
  const arrow::Type::type cell = type.id();
  if (arrow::is_base_binary_like(cell)) return " If it holds text, cast it to strings.";
  if (arrow::is_decimal(cell)) return " Cast it to floats or integers.";
  if (cell == arrow::Type::NA) return " It has only nulls here: write the file with its real type.";
  if (cell == arrow::Type::STRUCT && type.num_fields() > 0) {
    return text(" Name its fields, as in \"", field.name, ".", type.field(0)->name(), "\".");
  }
  return "";
}

std::string quoted(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 20;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    list += text(i > 0 ? ", " : "", '"', names[i], '"');
  }
  return names.size() > kMostShown ? list + " and more" : list;
}

}  // namespace

std::string Columns::default_column() const {
  for (const char* usual : {"input_ids", "tokens"}) {
    if (named(usual) != nullptr) return usual;
  }
  const std::vector<std::string> lists = token_lists();
  return lists.size() == 1 ? lists.front() : "";
}

std::vector<std::string> Columns::lists() const {
  std::vector<std::string> names;
  for (const Entry& field : fields_) {
    const bool has_numbers =
        fits(*field.type, Role::kAligned) ||
        (fits(*field.type, Role::kTable) && !arrow::is_string(cell_type(*field.type).id()));
    if (!field.in_list && arrow::is_list(field.type->id()) && has_numbers)
      names.push_back(field.name);
  }
  return names;
}

size_t Columns::find(const std::string& name, Role role) const {
  const std::string wanted = name.empty() ? default_column() : name;
  if (wanted.empty()) {
    throw DataError(text(path_, R"(: no column is named "input_ids" or "tokens". )", advice(role)));
  }
  const Entry* field = named(wanted);
  if (field == nullptr && role == Role::kTable) field = named(wanted, true);
  if (field == nullptr) {
    throw DataError(text(path_, ": column \"", wanted, "\" is missing. ", advice(role)));
  }
  const auto is_twin = [&](const Entry& other) {
    return &other != field && other.name == wanted && other.in_list == field->in_list;
  };
  if (std::ranges::any_of(fields_, is_twin)) {
    throw DataError(text(path_, ": several columns are named \"", wanted, "\". Rename them."));
  }
  if (role == Role::kTable && !fits(*field->type, role)) {
    throw DataError(
        text(path_, ": column \"", wanted, "\" is ", field->type->ToString(),
             ", but a table takes numbers, booleans, times and strings: alone, in lists,",
             " or in lists of lists.", likely_cure(*field)));
  }
  if (role == Role::kAligned && !fits(*field->type, role)) {
    throw DataError(text(path_, ": column \"", wanted, "\" is ", field->type->ToString(),
                         ", not a list with a number, a boolean or a list of those for each token.",
                         " For one value a row, name it in document_columns. ", advice(role)));
  }
  if (!fits(*field->type, role)) {
    throw DataError(text(path_, ": column \"", wanted, "\" is ", field->type->ToString(),
                         ", not a list of integers.", likely_cause(*field->type), " ",
                         advice(role)));
  }
  return field - fields_.data();
}

bool Columns::keeps_floats(size_t number, Role role) const {
  const Field& field = fields_[number];
  return role == Role::kAligned && arrow::is_floating(cell_type(*field.type).id()) &&
         !is_mask_of_floats(field);
}

const Columns::Entry* Columns::named(const std::string& name, bool in_list) const {
  const auto found = std::ranges::find_if(
      fields_, [&](const Entry& field) { return field.name == name && field.in_list == in_list; });
  return found == fields_.end() ? nullptr : &*found;
}

std::vector<std::string> Columns::token_lists() const {
  std::vector<std::string> names;
  for (const Entry& field : fields_) {
    if (!field.in_list && fits(*field.type, Role::kTokens) && !is_no_token_column(field.name)) {
      names.push_back(field.name);
    }
  }
  return names;
}

std::string Columns::advice(Role role) const {
  if (role == Role::kTable) return advice_for_tables();
  const std::vector<std::string> lists = token_lists();
  if (role == Role::kTokens && named("chosen_ids") != nullptr && named("rejected_ids") != nullptr) {
    return "It has preference pairs, which tokenlane.torch.trl.preference_dataset() reads. To look"
           " at one of its lists, pass column=\"chosen_ids\", or --column chosen_ids.";
  }
  if (role == Role::kTokens && !lists.empty()) {
    return text("The file's integer lists are ", quoted(lists),
                "; pass one as column=, which every",
                " file must have. If this file is no data, leave it out with a glob.");
  }
  std::vector<std::string> names;
  names.reserve(fields_.size());
  for (const Entry& field : fields_) {
    if (!field.in_list) names.push_back(field.name + ": " + field.type->ToString());
  }
  return text(
      role == Role::kTokens ? "The file has no list of token ids"
                            : "Every file of every source needs each of extra_columns",
      "; its columns are ", quoted(names), ".",
      role == Role::kTokens ? " For text or conversations, run tokenlane tokenize first." : "");
}

std::string Columns::advice_for_tables() const {
  std::vector<std::string> names;
  for (const Entry& field : fields_) {
    if (fits(*field.type, Role::kTable)) names.push_back(field.name);
  }
  if (names.empty()) return "The file has no column of numbers, booleans, times or strings.";
  return text("Every file must have it. This one's usable columns are ", quoted(names), ".");
}

}  // namespace tokenlane
