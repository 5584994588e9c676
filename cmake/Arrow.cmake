# Links the core against Arrow and Parquet: those of the conda environment that the build is for,
# else those inside the pyarrow wheel. Sets TOKENLANE_RPATH, and TOKENLANE_CONDA in the first case.

execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(sys.prefix)"
  OUTPUT_VARIABLE python_prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

if(EXISTS "${python_prefix}/lib/cmake/Parquet/ParquetConfig.cmake")
  set(TOKENLANE_CONDA ON)
  # Without this CMake finds the system's OpenSSL and puts the current directory on the RPATH.
  list(PREPEND CMAKE_PREFIX_PATH "${python_prefix}")
  find_package(Parquet CONFIG REQUIRED)
  target_link_libraries(tokenlane_core PUBLIC Parquet::parquet_shared Arrow::arrow_shared)
  set(TOKENLANE_RPATH "${python_prefix}/lib")
else()
  set(TOKENLANE_CONDA OFF)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pyarrow; print(pyarrow.__path__[0])"
    OUTPUT_VARIABLE pyarrow_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB arrow_libraries "${pyarrow_dir}/libparquet.so.*" "${pyarrow_dir}/libarrow.so.*")
  if(NOT arrow_libraries)
    message(FATAL_ERROR "${pyarrow_dir} holds no Parquet library. Install pyarrow's wheel, or "
      "conda-forge's libparquet.")
  endif()
  target_include_directories(tokenlane_core SYSTEM PUBLIC "${pyarrow_dir}/include")
  target_link_libraries(tokenlane_core PUBLIC ${arrow_libraries})
  set(TOKENLANE_RPATH "$ORIGIN/../pyarrow")
endif()
