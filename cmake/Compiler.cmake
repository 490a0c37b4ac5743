option(RANKENV_WERROR "Treat warnings as errors" OFF)
option(RANKENV_SANITIZE "Build with ASan and UBSan" OFF)
option(RANKENV_FUZZ "Build the fuzz targets with libFuzzer, ASan and UBSan (needs clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE RANKENV_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-unused-parameter -fstack-protector-strong
                    -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections -Wl,--as-needed -Wl,-z,relro)
include_directories(${PROJECT_SOURCE_DIR})

if(RANKENV_WERROR)
  add_compile_options(-Werror)
endif()
if(RANKENV_FUZZ)
  set(RANKENV_SANITIZE ON)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(RANKENV_SANITIZE)
  # Reports are named for the build tree, so that test runs of two trees keep apart.
  string(MD5 tree ${PROJECT_BINARY_DIR})
  string(SUBSTRING ${tree} 0 8 tree)
  set(RANKENV_SANITIZER_REPORTS /var/tmp/sanitizer-${tree})
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  if(CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND NOT RANKENV_FUZZ)
    # Instrumented code takes twice as long to compile at -O2, and the tests mostly wait. At -O1 gcc
    # warns of overflows that can't happen, so it is left to the plain build to enforce warnings.
    add_compile_options(-O1 -Wno-error)
  endif()
endif()

# rankenv_report_to_files(TARGET): in a sanitized build, the program writes its reports to files.
function(rankenv_report_to_files target)
  get_target_property(type ${target} TYPE)
  if(NOT RANKENV_SANITIZE OR NOT type STREQUAL EXECUTABLE)
    return()
  endif()
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/sanitizer_options.c)
  target_compile_definitions(${target} PRIVATE SANITIZER_REPORTS="${RANKENV_SANITIZER_REPORTS}")
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # gcc's shared UBSan ignores log_path when ASan is loaded too.
    target_link_options(${target} PRIVATE -static-libasan -static-libubsan)
  endif()
endfunction()
