# Libraries that only add speed. A machine without them still gets a correct, slower build.

find_package(hwy CONFIG QUIET)
if(hwy_FOUND)
  target_link_libraries(tokenlane_core PUBLIC hwy::hwy)
  target_compile_definitions(tokenlane_core PUBLIC TOKENLANE_HIGHWAY)
else()
  message(WARNING "Highway (libhwy) was not found: the decoder will use no SIMD kernels.")
endif()

find_path(DEFLATE_INCLUDE libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)
if(DEFLATE_INCLUDE AND DEFLATE_LIBRARY)
  target_include_directories(tokenlane_core SYSTEM PRIVATE "${DEFLATE_INCLUDE}")
  target_link_libraries(tokenlane_core PRIVATE "${DEFLATE_LIBRARY}")
  target_compile_definitions(tokenlane_core PRIVATE TOKENLANE_LIBDEFLATE)
else()
  message(WARNING "libdeflate was not found: page checksums will use Arrow's slower CRC-32.")
endif()
