cmake_minimum_required(VERSION 3.24)
project(tokenlane LANGUAGES CXX)

option(TOKENLANE_WERROR "Treat compiler warnings as errors" OFF)
option(TOKENLANE_UNITY "Compile each folder as one file, which is quicker from scratch" ON)
option(TOKENLANE_NATIVE_TESTS "Build the C++ tests and fuzzers instead of the extension" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(Threads REQUIRED)

add_library(tokenlane_warnings INTERFACE)
target_compile_options(tokenlane_warnings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>
  $<$<BOOL:${TOKENLANE_WERROR}>:-Werror>)

# Most of a file's time goes on headers that its neighbours include too.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TOKENLANE_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

# The core is a library of its own: it knows no Python, and nanobind would compile it with -Os.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ext/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/ext/bindings/[^/]*$")
add_library(tokenlane_core STATIC ${core_sources})
compile_by_folder(tokenlane_core ${core_sources})
target_include_directories(tokenlane_core PUBLIC ext)
target_link_libraries(tokenlane_core PUBLIC Threads::Threads tokenlane_warnings ${CMAKE_DL_LIBS})

include(cmake/Arrow.cmake)
include(cmake/S3.cmake)

if(TOKENLANE_NATIVE_TESTS)
  add_subdirectory(tests/native)
  return()
endif()

execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS ext/bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_DOMAIN tokenlane NB_SUPPRESS_WARNINGS
  ${binding_sources})
compile_by_folder(_core ${binding_sources})
target_link_libraries(_core PRIVATE tokenlane_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "${TOKENLANE_RPATH}")
install(TARGETS _core LIBRARY DESTINATION tokenlane)

set(stub_patterns "${PROJECT_SOURCE_DIR}/ext/bindings/stub_patterns.txt")
nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core>
  PATTERN_FILE "${stub_patterns}" DEPENDS _core "${stub_patterns}")
install(FILES "${PROJECT_BINARY_DIR}/_core.pyi" DESTINATION tokenlane)
if(SKBUILD_STATE STREQUAL "editable")  # Type checkers then look for it among the sources.
  install(FILES "${PROJECT_BINARY_DIR}/_core.pyi" DESTINATION "${PROJECT_SOURCE_DIR}/python/tokenlane")
endif()

install(DIRECTORY ext/include ext/mojo DESTINATION tokenlane)
