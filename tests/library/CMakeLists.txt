# Programs that know only rankenv.h. They start daemons, so pytest runs them, and not ctest.
add_executable(library_runtime runtime.c)
target_link_libraries(library_runtime rankenv::rankenv)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
  find_package(Threads REQUIRED)
  add_executable(library_calls calls.c)
  target_link_libraries(library_calls rankenv::rankenv PkgConfig::CMOCKA Threads::Threads)
endif()
