# aws-sdk-cpp comes from conda-forge. The pyarrow wheel hides its own copy, and the SDKs beside older
# releases of Arrow ignore parts of a profile. Such builds read S3 through s3fs instead.

set(oldest_sdk 1.11.833)
set(has_sdk OFF)
if(TOKENLANE_CONDA)
  find_package(AWSSDK ${oldest_sdk} CONFIG QUIET COMPONENTS s3)
  set(has_sdk ${AWSSDK_FOUND})
endif()
option(TOKENLANE_WITH_S3 "Read s3:// URLs through aws-sdk-cpp" ${has_sdk})

if(TOKENLANE_WITH_S3)
  if(NOT has_sdk)
    find_package(AWSSDK ${oldest_sdk} CONFIG REQUIRED QUIET COMPONENTS s3)
  endif()
  find_package(CURL 7.87 REQUIRED)
  target_link_libraries(tokenlane_core PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core CURL::libcurl)
  target_compile_definitions(tokenlane_core PUBLIC TOKENLANE_S3)
else()
  get_target_property(sources tokenlane_core SOURCES)
  list(FILTER sources EXCLUDE REGEX "/ext/store/s3/[^/]*$")
  set_target_properties(tokenlane_core PROPERTIES SOURCES "${sources}")
endif()
