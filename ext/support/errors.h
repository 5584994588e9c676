// The errors that reach users. Each message says where, what was found and what to do.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace tokenlane {

// Writes its arguments one after another, as a stream would.
template <typename... Words>
std::string text(const Words&... words) {
  std::ostringstream out;
  (out << ... << words);
  return out.str();
}

// Each of these becomes the Python exception of the same name.
struct ConfigError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct DataError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct StorageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A local file that shows a sign of change since it was listed. Its bytes may still be the same.
struct FileChanged : StorageError {
  using StorageError::StorageError;
};

// A selection's own file is gone or damaged. The data is not at fault.
struct SelectionLost : StorageError {
  using StorageError::StorageError;
};

// Bytes that break their format. Parsers throw it; whoever knows the file makes a DataError of it.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Work that was asked to stop. It never reaches the user.
struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("cancelled") {}
};

}  // namespace tokenlane
