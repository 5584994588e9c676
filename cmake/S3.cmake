# aws-sdk-cpp comes from conda-forge. The pyarrow wheel hides its own copy, so a build against the
# wheel reads S3 through s3fs instead.

option(TOKENLANE_WITH_S3 "Read s3:// URLs through aws-sdk-cpp" ${TOKENLANE_CONDA})

if(TOKENLANE_WITH_S3)
  find_package(AWSSDK CONFIG REQUIRED QUIET COMPONENTS s3)
  find_package(CURL 7.87 REQUIRED)
  target_link_libraries(tokenlane_core PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core CURL::libcurl)
  target_compile_definitions(tokenlane_core PUBLIC TOKENLANE_S3)
else()
  get_target_property(sources tokenlane_core SOURCES)
  list(FILTER sources EXCLUDE REGEX "/ext/store/s3/[^/]*$")
  set_target_properties(tokenlane_core PROPERTIES SOURCES "${sources}")
endif()
