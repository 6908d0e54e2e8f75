# The kernels, as a static library that knows nothing of Python.
include(CheckCXXSourceCompiles)
find_package(Threads REQUIRED)

add_library(neat_kernels STATIC
  blend_pass.cpp convert.cpp copy.cpp float_pass.cpp isa.cpp pillow_pass.cpp pool.cpp resample.cpp
  rows.cpp streaming.cpp taps.cpp writer.cpp
  scalar/filters.cpp scalar/formats.cpp scalar/levels.cpp)
target_compile_features(neat_kernels PUBLIC cxx_std_17)
target_link_libraries(neat_kernels PUBLIC Threads::Threads)
set_target_properties(neat_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
if(NOT MSVC)
  # A fused multiply-add in a filter's index formula would pick other pixels than its library does.
  target_compile_options(neat_kernels PRIVATE -ffp-contract=off -Wall -Wextra)
endif()

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR names the host in many cross builds.
function(targets_processor result condition)
  check_cxx_source_compiles("#if !(${condition})\n#error\n#endif\nint main() {}" ${result})
endfunction()
targets_processor(NEAT_X86_64 "defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))")
targets_processor(NEAT_ARM64 "defined(__AARCH64EL__) || defined(_M_ARM64)")

set(stages blend.cpp filters.cpp formats.cpp levels.cpp)
if(NEAT_X86_64)
  list(TRANSFORM stages PREPEND avx2/)
  target_sources(neat_kernels PRIVATE ${stages})
  target_compile_definitions(neat_kernels PRIVATE NEAT_AVX2)
  if(MSVC)
    set_source_files_properties(${stages} PROPERTIES COMPILE_OPTIONS /arch:AVX2)
  else()
    set_source_files_properties(${stages} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  endif()
elseif(NEAT_ARM64)
  list(TRANSFORM stages PREPEND neon/)
  target_sources(neat_kernels PRIVATE ${stages})
  target_compile_definitions(neat_kernels PRIVATE NEAT_NEON)
endif()
