# Libraries that only add speed. A machine without them still gets a correct, slower build.

option(TOKENLANE_REQUIRE_ACCELERATORS "Fail without Highway or libdeflate" OFF)

function(report_missing name loss)
  if(TOKENLANE_REQUIRE_ACCELERATORS)
    message(FATAL_ERROR "${name} was not found.")
  endif()
  message(WARNING "${name} was not found: ${loss}.")
endfunction()

# A library from a cluster's module or a conda environment must also be found at run time.
function(add_to_rpath library)
  cmake_path(GET library PARENT_PATH folder)
  if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES AND NOT folder IN_LIST TOKENLANE_RPATH)
    set(TOKENLANE_RPATH ${TOKENLANE_RPATH} "${folder}" PARENT_SCOPE)
  endif()
endfunction()

find_package(hwy 1.0.3 CONFIG QUIET)
if(hwy_FOUND)
  target_link_libraries(tokenlane_core PUBLIC hwy::hwy)
  target_compile_definitions(tokenlane_core PUBLIC TOKENLANE_HIGHWAY)
  get_target_property(hwy_library hwy::hwy LOCATION)
  add_to_rpath("${hwy_library}")
else()
  report_missing("Highway (libhwy)" "the decoder will use no SIMD kernels")
endif()

find_path(DEFLATE_INCLUDE libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)
if(DEFLATE_INCLUDE AND DEFLATE_LIBRARY)
  target_include_directories(tokenlane_core SYSTEM PRIVATE "${DEFLATE_INCLUDE}")
  target_link_libraries(tokenlane_core PRIVATE "${DEFLATE_LIBRARY}")
  target_compile_definitions(tokenlane_core PRIVATE TOKENLANE_LIBDEFLATE)
  add_to_rpath("${DEFLATE_LIBRARY}")
else()
  report_missing("libdeflate" "page checksums will use Arrow's slower CRC-32")
endif()
