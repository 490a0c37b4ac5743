# Programs find each other relative to themselves, so the build tree is laid out like a prefix.

# A PMIx or libuv from a module system is still found once the programs are installed.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# rankenv_program(TARGET FOLDER): builds and installs a program or module in FOLDER of the prefix.
function(rankenv_program target folder)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  rankenv_report_to_files(${target})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    rankenv_use_bundle(${target} ${folder})
  endif()
  install(TARGETS ${target} RUNTIME DESTINATION ${folder} LIBRARY DESTINATION ${folder})
endfunction()

# rankenv_data(FOLDER FILE...): copies files into FOLDER of the build tree and of the prefix.
function(rankenv_data folder)
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${PROJECT_BINARY_DIR}/${folder}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION ${folder})
endfunction()

# rankenv_symlink(PATH TARGET): a relative link at PATH of the build tree and of the prefix.
function(rankenv_symlink path target)
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/${path} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/${path} DESTINATION ${folder})
endfunction()

# rankenv_sources(VARIABLE FOLDER...): the C files in these folders.
function(rankenv_sources variable)
  list(TRANSFORM ARGN APPEND /*.c)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
