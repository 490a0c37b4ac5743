# Programs that tests start as ranks. They land in tests/bin of the build tree, and in a lab's PATH.
# They stand for users' programs, so they are never sanitized.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)

foreach(name probe starter)
  add_executable(${name}-static ${name}.c)
  target_link_options(${name}-static PRIVATE -static)
endforeach()

# The headers and the library of each MPI. Intel's runtime has no headers, but has MPICH's ABI.
set(system /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(mpich_headers /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}/mpich)
set(root ${RANKENV_TEST_MPI_ROOT})
# Open MPI 6 has a second library.
file(GLOB open_mpi_6 ${system}/openmpi/lib/libopen_mpi.so)
set(openmpi4 ${system}/openmpi/include ${system}/openmpi/lib/libmpi.so ${open_mpi_6})
set(openmpi5 ${root}/openmpi5/include ${root}/openmpi5/lib/libmpi.so)
set(mpich4 ${mpich_headers} ${system}/libmpich.so)
set(mpich5 ${root}/mpich5/include ${root}/mpich5/lib/libmpi.so)
set(impi ${mpich_headers} ${root}/impi/lib/libmpi.so.12)

# mpi_NAME.c becomes NAME-openmpi4, NAME-mpich4 and so on, for each MPI that is installed.
function(add_mpi_program name source)
  foreach(mpi openmpi4 openmpi5 mpich4 mpich5 impi)
    list(GET ${mpi} 0 headers)
    list(GET ${mpi} 1 library)
    if(EXISTS ${headers}/mpi.h AND EXISTS ${library})
      add_executable(${name}-${mpi} ${source})
      target_include_directories(${name}-${mpi} SYSTEM PRIVATE ${headers})
      list(SUBLIST ${mpi} 1 -1 libraries)
      target_link_libraries(${name}-${mpi} ${libraries})
      target_link_options(${name}-${mpi} PRIVATE -Wl,--allow-shlib-undefined,--disable-new-dtags)
    endif()
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  if(name MATCHES "^mpi_(.*)")
    add_mpi_program(${CMAKE_MATCH_1} ${source})
  elseif(name MATCHES "^lib(.*)")
    add_library(${CMAKE_MATCH_1} MODULE ${source})
    set_target_properties(${CMAKE_MATCH_1} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} C_VISIBILITY_PRESET default)
  else()
    add_executable(${name} ${source})
    if(name MATCHES "^pmix_")
      target_link_libraries(${name} PkgConfig::PMIX)
    endif()
  endif()
endforeach()

# PBS's TM library is shared at some sites, and linked into mpiexec at others.
add_executable(tm_mpiexec-linked tm_mpiexec.c libtm.c)
target_link_libraries(tm_mpiexec -L${CMAKE_RUNTIME_OUTPUT_DIRECTORY} -l:libtm.so)
set_target_properties(tm_mpiexec PROPERTIES BUILD_RPATH $ORIGIN)
add_dependencies(tm_mpiexec tm)
