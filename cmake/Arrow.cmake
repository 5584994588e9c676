# Links the core against Arrow and Parquet: those of the conda environment that the build is for,
# else those inside the pyarrow wheel. Sets TOKENLANE_RPATH, and TOKENLANE_CONDA in the first case.

set(arrow_release 25.0) # As in pyproject.toml and conda-recipe/meta.yaml.

function(ask_python variable module expression)
  execute_process(
    COMMAND ${ARGN} "${Python_EXECUTABLE}" -c "import ${module}; print(${expression})"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

function(require_arrow_release version place remedy)
  string(REGEX MATCH "^[0-9]+[.][0-9]+" release "${version}")
  if(NOT release VERSION_EQUAL arrow_release)
    message(FATAL_ERROR
      "${place} has Arrow ${version}, and tokenlane needs ${arrow_release}. Run `${remedy}`.")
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
  # Else pip would put the wheel over conda's pyarrow, and a process would hold two Arrows.
  require_arrow_release("${Parquet_VERSION}" "${python_prefix}"
    "conda install -c conda-forge pyarrow=${arrow_release}")
  target_link_libraries(tokenlane_core PUBLIC Parquet::parquet_shared Arrow::arrow_shared)
  set(TOKENLANE_RPATH "${python_prefix}/lib")
  return()
endif()

set(TOKENLANE_CONDA OFF)
ask_python(pyarrow_dir pyarrow "pyarrow.__path__[0]")
ask_python(pyarrow_version pyarrow "pyarrow.__version__")
set(get_wheel "pip install --force-reinstall --only-binary :all: 'pyarrow==${arrow_release}.*'")
require_arrow_release("${pyarrow_version}" "${pyarrow_dir}" "${get_wheel}")
file(GLOB arrow_libraries "${pyarrow_dir}/libparquet.so.*" "${pyarrow_dir}/libarrow.so.*")
if(NOT arrow_libraries)
  message(FATAL_ERROR "${pyarrow_dir} holds no Parquet library. Run `${get_wheel}`.")
endif()
target_include_directories(tokenlane_core SYSTEM PUBLIC "${pyarrow_dir}/include")
target_link_libraries(tokenlane_core PUBLIC ${arrow_libraries})

# pyarrow is usually installed beside the package. With `pip install --user`, or in a venv over a
# cluster's own Python, it may be there already in another folder, which pip hides from the build.
set(TOKENLANE_RPATH "$ORIGIN/../pyarrow")
ask_python(installed_dir importlib.util
  "getattr(importlib.util.find_spec('pyarrow'), 'origin', '').removesuffix('/__init__.py')"
  "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE)
ask_python(temporary_dir tempfile "tempfile.gettempdir()")
# Anybody could put libraries where a front end's temporary environment once was.
cmake_path(IS_PREFIX temporary_dir "${installed_dir}" NORMALIZE is_temporary)
if(installed_dir AND NOT is_temporary)
  list(APPEND TOKENLANE_RPATH "${installed_dir}")
endif()
