# A bundled installation carries its libraries in lib/rankenv, where scripts/conda-install puts them.
option(RANKENV_BUNDLED "Take libraries from lib/rankenv of the prefix" OFF)
mark_as_advanced(RANKENV_BUNDLED)

if(RANKENV_BUNDLED)
  add_compile_definitions(RANKENV_BUNDLED)
  # An RPATH, unlike a RUNPATH, comes before the LD_LIBRARY_PATH that is meant for the user's job.
  add_link_options(LINKER:--disable-new-dtags)
endif()

# rankenv_use_bundle(TARGET FOLDER): once it is installed in FOLDER, it looks only there.
function(rankenv_use_bundle target folder)
  if(NOT RANKENV_BUNDLED)
    return()
  endif()
  file(RELATIVE_PATH way /${folder} /lib/rankenv)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH $ORIGIN/${way} INSTALL_RPATH_USE_LINK_PATH OFF)
endfunction()
