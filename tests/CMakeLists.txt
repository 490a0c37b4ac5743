# Every file that matches a pattern here or in the folders below is built; nothing is listed by hand.

set(RANKENV_TEST_MPI_ROOT /opt/rankenv-test CACHE PATH
    "The folder with conda-forge's openmpi5, mpich5 and impi")
configure_file(settings.json.in settings.json)

# rankenv_test_libraries(TARGET): links all of our code that has no main().
function(rankenv_test_libraries target)
  foreach(library rankenv_daemon rankenv_client rankenv_proto)
    if(TARGET ${library})
      target_link_libraries(${target} ${library})
    endif()
  endforeach()
  target_compile_definitions(${target} PRIVATE TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
  rankenv_extra_sources(${target})
endfunction()

# A line "/* Also compile: PATH... */" in a test adds sources that are in no library.
function(rankenv_extra_sources target)
  get_target_property(source ${target} SOURCES)
  list(GET source 0 source)
  file(STRINGS ${source} lines REGEX "^/\\* Also compile: ")
  string(REGEX MATCHALL "[^ ;]+\\.c" paths "${lines}")
  list(TRANSFORM paths PREPEND ${PROJECT_SOURCE_DIR}/)
  target_sources(${target} PRIVATE ${paths})
endfunction()

add_subdirectory(unit)
add_subdirectory(fuzz)
add_subdirectory(programs)
add_subdirectory(bench)
add_subdirectory(library)
