# Links the core against Arrow and Parquet: those of the conda environment that the build is for,
# else a private copy of those inside the pyarrow wheel. Sets TOKENLANE_RPATH, and TOKENLANE_CONDA
# in the first case.

# As in pyproject.toml.
set(oldest_arrow 21)
set(newest_arrow 27)

function(ask_python variable module expression)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import ${module}; print(${expression})"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

function(require_known_arrow version place installer)
  string(REGEX MATCH "^[0-9]+" release "${version}")
  if(release LESS oldest_arrow OR release GREATER newest_arrow)
    math(EXPR too_new "${newest_arrow} + 1")
    message(FATAL_ERROR
      "${place} has Arrow ${version}, and tokenlane builds with ${oldest_arrow} to ${newest_arrow}. "
      "Run `${installer} 'pyarrow>=${oldest_arrow},<${too_new}'`, or install tokenlane's wheel.")
  endif()
endfunction()

ask_python(python_prefix sys "sys.prefix")
if(EXISTS "${python_prefix}/conda-meta")
  # Without this CMake finds the system's OpenSSL and puts the current directory on the RPATH.
  list(PREPEND CMAKE_PREFIX_PATH "${python_prefix}")
endif()

if(EXISTS "${python_prefix}/lib/cmake/Parquet/ParquetConfig.cmake")
  set(TOKENLANE_CONDA ON)
  find_package(Parquet CONFIG REQUIRED HINTS "${python_prefix}")
  require_known_arrow("${Parquet_VERSION}" "${python_prefix}" "conda install -c conda-forge")
  target_link_libraries(tokenlane_core PUBLIC Parquet::parquet_shared Arrow::arrow_shared)
  set(TOKENLANE_RPATH "${python_prefix}/lib")
  return()
endif()

set(TOKENLANE_CONDA OFF)
ask_python(pyarrow_dir pyarrow "pyarrow.__path__[0]")
ask_python(pyarrow_version pyarrow "pyarrow.__version__")
require_known_arrow("${pyarrow_version}" "${pyarrow_dir}" "pip install")

set(private_arrow "${CMAKE_BINARY_DIR}/private-arrow")
execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/copy_arrow.py"
  "${private_arrow}" "${CMAKE_NM}" COMMAND_ERROR_IS_FATAL ANY)
file(GLOB arrow_libraries "${private_arrow}/*.so*")
target_include_directories(tokenlane_core SYSTEM PUBLIC "${pyarrow_dir}/include")
target_link_libraries(tokenlane_core PUBLIC ${arrow_libraries})
# Else the statics in Arrow's headers would be shared with any other Arrow in the process.
target_compile_options(tokenlane_core PUBLIC $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
install(DIRECTORY "${private_arrow}/" DESTINATION tokenlane/arrow)
set(TOKENLANE_RPATH "$ORIGIN/arrow")
