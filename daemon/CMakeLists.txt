pkg_check_modules(EVENT_OPENSSL REQUIRED IMPORTED_TARGET libevent_openssl)

rankenv_sources(sources core net net/pmix maps exchange site launch)
add_library(rankenv_daemon STATIC ${sources} dispatch.c health.c)
target_link_libraries(rankenv_daemon PUBLIC rankenv_proto PkgConfig::EVENT PkgConfig::EVENT_OPENSSL
                      PkgConfig::OPENSSL PkgConfig::JANSSON Threads::Threads)
if(INIH_FOUND)
  target_compile_definitions(rankenv_daemon PRIVATE HAVE_INIH)
  target_link_libraries(rankenv_daemon PUBLIC PkgConfig::INIH)
endif()
if(MUNGE_FOUND)
  target_compile_definitions(rankenv_daemon PRIVATE HAVE_MUNGE)
  target_link_libraries(rankenv_daemon PUBLIC PkgConfig::MUNGE)
  if(RANKENV_MUNGE_SOCKET)
    set_source_files_properties(net/credential.c PROPERTIES
      COMPILE_DEFINITIONS MUNGE_SOCKET="${RANKENV_MUNGE_SOCKET}")
  endif()
endif()
if(SYSTEMD_FOUND)
  target_compile_definitions(rankenv_daemon PRIVATE HAVE_SYSTEMD)
  target_include_directories(rankenv_daemon SYSTEM PRIVATE ${SYSTEMD_INCLUDE_DIRS})
  target_link_libraries(rankenv_daemon PUBLIC ${CMAKE_DL_LIBS})
endif()

add_executable(rankenvd main.c)
# libcrypto looks up thousands of its own symbols as it loads, and finds them soonest if it is first.
target_link_libraries(rankenvd -Wl,--no-as-needed crypto -Wl,--as-needed rankenv_daemon)
target_link_directories(rankenvd PRIVATE ${OPENSSL_LIBRARY_DIRS})
rankenv_program(rankenvd bin)

add_subdirectory(attach)
add_subdirectory(place)
add_subdirectory(step)
