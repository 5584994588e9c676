# Sanitizer builds of the core, with the programs that exercise it. native.mk runs them.

set(TOKENLANE_SANITIZER address CACHE STRING "address, which includes UBSan, or thread")
if(TOKENLANE_SANITIZER STREQUAL "thread")
  set(sanitize -fsanitize=thread)
else()
  set(sanitize -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
endif()
target_compile_options(tokenlane_core PUBLIC ${sanitize} -O1 -gline-tables-only)
target_link_options(tokenlane_core PUBLIC ${sanitize})
target_compile_definitions(tokenlane_core PUBLIC TOKENLANE_SMALL_SCALE _GLIBCXX_ASSERTIONS)

file(GLOB kit CONFIGURE_DEPENDS kit/*.cpp)
target_sources(tokenlane_core PRIVATE ${kit})
target_include_directories(tokenlane_core PUBLIC .)
# Half of a cold build's time would go on parsing these again and again.
target_precompile_headers(tokenlane_core PRIVATE
  <algorithm> <chrono> <condition_variable> <deque> <functional> <map> <memory> <mutex> <optional>
  <span> <sstream> <stop_token> <thread> <vector>)

find_package(doctest CONFIG REQUIRED)
add_library(doctest_main OBJECT doctest_main.cpp)
target_link_libraries(doctest_main PUBLIC doctest::doctest)

function(add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tokenlane_core)
  target_precompile_headers(${name} REUSE_FROM tokenlane_core)
  # Position-independent code, as in the library: a precompiled header needs the same flags.
  target_compile_options(${name} PRIVATE -fPIC)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
endfunction()

if(TOKENLANE_SANITIZER STREQUAL "thread")
  add_program(thread_tests test_prefetcher.cpp test_store.cpp test_tables.cpp)
  target_link_libraries(thread_tests PRIVATE doctest_main)
  return()
endif()

add_program(native_tests test_edges.cpp test_simd.cpp test_damage.cpp test_store.cpp test_tables.cpp)
target_link_libraries(native_tests PRIVATE doctest_main)

add_program(derive_seeds fuzz/derive_seeds.cpp)
foreach(target page_header snappy levels values parquet sidecar selection table arrays)
  add_program(fuzz_${target} fuzz/${target}.cpp)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_parquet PRIVATE fuzz/keep_size.cpp)
target_sources(fuzz_sidecar PRIVATE fuzz/keep_size.cpp)
target_sources(fuzz_arrays PRIVATE fuzz/keep_size.cpp)
target_sources(fuzz_table PRIVATE fuzz/keep_size.cpp)
