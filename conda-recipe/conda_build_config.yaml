# Keep these as block lists: conda-build takes `key: [value]` for a selector and drops the line.
python:
  - "3.12"
# One package for each.
libarrow:
  - "21"
  - "23"
  - "25"
cxx_compiler:
  - gxx
cxx_compiler_version:
  - "15"
# The oldest glibc that conda-forge's Arrow runs on. Clusters keep their systems for a long time.
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.17"
