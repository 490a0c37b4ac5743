rankenv_sources(sources .)
add_library(librankenv SHARED ${sources})
add_library(rankenv::rankenv ALIAS librankenv)
target_link_libraries(librankenv PRIVATE rankenv_client PkgConfig::JANSSON ${CMAKE_DL_LIBS})
target_include_directories(librankenv INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)

# The soname's number is the interface's, and rises only if a promise is broken.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/rankenv.map)
target_link_options(librankenv PRIVATE -Wl,--version-script=${exports})
set_target_properties(librankenv PROPERTIES
  OUTPUT_NAME rankenv EXPORT_NAME rankenv SOVERSION 1 VERSION 1.${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports})
rankenv_use_bundle(librankenv lib)
install(TARGETS librankenv EXPORT rankenv LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(FILES rankenv.h DESTINATION include)

configure_file(rankenv.pc.in rankenv.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rankenv.pc DESTINATION lib/pkgconfig)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(rankenv-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT rankenv NAMESPACE rankenv:: FILE rankenv-config.cmake DESTINATION lib/cmake/rankenv)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rankenv-config-version.cmake
        DESTINATION lib/cmake/rankenv)

install(DIRECTORY example/ DESTINATION share/doc/rankenv/example)
# The tests build it as a user would. This target lets the linters see it.
add_executable(minirun EXCLUDE_FROM_ALL example/minirun.c)
target_link_libraries(minirun rankenv::rankenv)
