# What is installed besides the programs, and `cpack` for a Debian package or an RPM.
set(templates ${CMAKE_CURRENT_LIST_DIR}/package)

configure_file(${templates}/modulefile.in share/modulefiles/rankenv/${PROJECT_VERSION} @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/share/modulefiles/rankenv/${PROJECT_VERSION}
        DESTINATION share/modulefiles/rankenv)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/rankenv OPTIONAL)
install(DIRECTORY docs DESTINATION share/doc/rankenv FILES_MATCHING PATTERN *.md PATTERN man EXCLUDE)

if(INIH_FOUND)
  install(FILES systemd/rankenvd.service systemd/rankenvd.socket DESTINATION lib/systemd/system)
  install(FILES systemd/rankenv.sysusers DESTINATION lib/sysusers.d RENAME rankenv.conf)
  install(FILES systemd/rankenvd.conf DESTINATION share/rankenv)
  # Only the package writes outside the prefix.
  install(FILES systemd/rankenvd.conf DESTINATION /etc/rankenv COMPONENT etc EXCLUDE_FROM_ALL)
endif()

# A package of this tree would lack the libraries, which are bundled only after the installation.
if(RANKENV_BUNDLED)
  return()
endif()
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} rankenv ALL / ${PROJECT_BINARY_DIR} rankenv etc /)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The rankenv project <rankenv@localhost>" CACHE STRING
    "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
"Say once what the environment of a parallel job's ranks must be, and every rank
gets exactly that, whichever launcher starts it: srun, Open MPI, MPICH, Intel
MPI and others. Nothing has to be configured, and the site service is optional.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openssh-client")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "munge, slurm-client, openmpi-bin, mpich")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA triggers)
if(INIH_FOUND)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
endif()
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${templates}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_PACKAGE_RELEASE_DIST ON)
set(CPACK_RPM_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_AUTOREQPROV yes)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
# Other packages own these folders.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    lib/cmake lib/pkgconfig lib/systemd lib/systemd/system lib/sysusers.d libexec
    share/bash-completion share/bash-completion/completions share/man share/man/man1 share/man/man5
    share/man/man8 share/modulefiles share/zsh share/zsh/site-functions)
list(TRANSFORM CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION PREPEND /usr/)
if(INIH_FOUND)
  set(CPACK_RPM_USER_FILELIST "%config(noreplace) /etc/rankenv/rankenvd.conf")
  set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${templates}/rpm/post)
  set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${templates}/rpm/preun)
  set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${templates}/rpm/postun)
endif()
include(CPack)
