configure_file(complete ${PROJECT_BINARY_DIR}/libexec/rankenv/complete COPYONLY)
install(PROGRAMS complete DESTINATION libexec/rankenv)
rankenv_data(share/bash-completion/completions rankenv.bash)
rankenv_data(share/zsh/site-functions _rankenv)
