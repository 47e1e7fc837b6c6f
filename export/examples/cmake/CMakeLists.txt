# Export a model, gate it on a budget, and build firmware that classifies a picture.
# The target `run` starts it under QEMU. firmware_notes/build-systems.md describes the variables.

cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/cortex-m4.cmake" CACHE FILEPATH "Toolchain")
project(firmware C)

set(WEIGHTS "" CACHE FILEPATH "A run's folder or a .keras file. If empty, a model is trained.")
set(DATASET "" CACHE STRING "The dataset's name, or its absolute path")
set(PICTURE "" CACHE FILEPATH "The picture to classify. If empty, the bundle's first sample.")
set(TARGET nrf52840 CACHE STRING "The part to budget for, or the absolute path of its TOML file")
set(MAX_RAM 128KiB CACHE STRING "Fail the build above this RAM")
set(MAX_FLASH 256KiB CACHE STRING "Fail the build above this flash")
set(MAX_LATENCY 1s CACHE STRING "Fail the build above this latency")

find_program(OMNIFLEX_EDGE omniflex-edge REQUIRED)
cmake_path(GET OMNIFLEX_EDGE PARENT_PATH scripts)
find_program(PYTHON NAMES python3 python NAMES_PER_DIR HINTS "${scripts}" REQUIRED)

set(common "${CMAKE_CURRENT_SOURCE_DIR}/../common")
set(build "${CMAKE_CURRENT_BINARY_DIR}")
set(bundle "${build}/bundle")
set(library "${bundle}/c/model.c" "${bundle}/c/selftest/model_selftest.c")

function(add_option command flag value)
  if(NOT value STREQUAL "")
    set(${command} ${${command}} ${flag} "${value}" PARENT_SCOPE)
  endif()
endfunction()

# Each step depends on a file that holds its arguments and the hashes of those of its inputs that
# are files. It is replaced only when they differ, so touching an input rebuilds nothing.
function(record step arguments)
  foreach(input IN LISTS ARGN)
    if(EXISTS "${input}" AND NOT IS_DIRECTORY "${input}")
      file(SHA256 "${input}" hash)
      list(APPEND arguments ${hash})
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${input}")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT "${build}/${step}.inputs" CONTENT "@arguments@\n" @ONLY)
endfunction()

set(export export --format c --out "${bundle}")
add_option(export --dataset "${DATASET}")
add_option(export --weights "${WEIGHTS}")
if(NOT WEIGHTS)
  list(APPEND export --model hybrid --runs-dir "${build}/runs")
endif()
if(NOT WEIGHTS AND NOT DATASET)
  # The built-in digits are nobody's private pictures.
  list(APPEND export --sample-pictures)
endif()
record(export "${export}" "${WEIGHTS}" "${WEIGHTS}/weights.npz")
add_custom_command(
  OUTPUT "${bundle}/manifest.json"
  BYPRODUCTS ${library} "${bundle}/c/model.h" "${bundle}/c/selftest/model_selftest.h"
  COMMAND "${OMNIFLEX_EDGE}" ${export}
  DEPENDS "${build}/export.inputs"
  COMMENT "Exporting the model" VERBATIM USES_TERMINAL)
add_custom_target(bundle DEPENDS "${bundle}/manifest.json")

set(budget budget "${bundle}" --engine c --cc "${CMAKE_C_COMPILER}" --out budget --must-fit)
add_option(budget --target "${TARGET}")
add_option(budget --max-ram "${MAX_RAM}")
add_option(budget --max-flash "${MAX_FLASH}")
add_option(budget --max-latency "${MAX_LATENCY}")
record(budget "${budget}" "${TARGET}")
# A budget that is missed still writes its report, so a stamp marks the one that was met.
add_custom_command(
  OUTPUT budget.passed
  COMMAND "${OMNIFLEX_EDGE}" ${budget}
  COMMAND "${CMAKE_COMMAND}" -E touch budget.passed
  DEPENDS "${bundle}/manifest.json" "${build}/budget.inputs"
  COMMENT "Checking the budget" VERBATIM USES_TERMINAL)
add_custom_target(gate DEPENDS budget.passed)
add_dependencies(gate bundle)

record(picture "${PICTURE}" "${PICTURE}")
add_custom_command(
  OUTPUT picture.inc
  COMMAND "${PYTHON}" "${common}/picture.py" "${bundle}" picture.inc ${PICTURE}
  DEPENDS "${bundle}/manifest.json" "${build}/picture.inputs" "${common}/picture.py"
  VERBATIM)

add_executable(firmware "${common}/startup.c" "${common}/main.c" picture.inc ${library})
add_dependencies(firmware gate)
set_target_properties(firmware PROPERTIES SUFFIX .elf C_STANDARD 99 LINK_DEPENDS "${common}/firmware.ld")
target_include_directories(firmware PRIVATE "${bundle}/c" "${build}")
target_compile_options(firmware PRIVATE -O2 -g -ffreestanding -ffunction-sections -Wall -Wextra)
target_link_options(firmware PRIVATE -nostdlib -Wl,--gc-sections -T "${common}/firmware.ld")
target_link_libraries(firmware PRIVATE gcc)

add_custom_target(run
  COMMAND qemu-system-arm -M mps2-an386 -nodefaults -display none -chardev stdio,id=console
          -semihosting-config enable=on,chardev=console -kernel $<TARGET_FILE:firmware>
  DEPENDS firmware VERBATIM USES_TERMINAL)
