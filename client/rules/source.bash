# shellcheck shell=bash disable=SC2317 # traps call most of this
# Sources the script in RANKENV_SOURCE_FILE. script.c reads what it reports on descriptor 197:
# entries that end with NUL, in sections that "=NAME" starts. The sections "command" and "failed"
# have a file, a line and a command, and the others an environment. The trace goes to descriptor 198.
_rankenv_file=$RANKENV_SOURCE_FILE
_rankenv_had_modules=${LOADEDMODULES-} _rankenv_had_conda=${CONDA_PREFIX-}
_rankenv_modules='' _rankenv_conda=''
unset RANKENV_SOURCE_FILE

_rankenv_dump() {
  builtin printf '=%s\0' "$1"
  /usr/bin/env -0
} >&197

# A module that this shell has loaded already changes nothing, yet the ranks need it. So does an
# active conda environment. Taking them out shows which values are theirs.
_rankenv_dump_unloaded() (
  [[ -n $_rankenv_modules$_rankenv_conda ]] || exit 0
  [[ -z $_rankenv_modules ]] || module purge
  [[ -z $_rankenv_conda ]] || conda deactivate
  _rankenv_dump unloaded
) >/dev/null 2>&1

_rankenv_finish() {
  trap - DEBUG ERR
  set +aeuxET
  [[ $(trap -p EXIT) != *_rankenv_finish* ]] || trap - EXIT
  (($1 == 0)) || exit "$1"
  _rankenv_dump after
  _rankenv_dump_unloaded
  builtin printf '=end\0' >&197
  exit 0
}

# Only the user's own commands count: those of the script, and of files beside it. The files of the
# system and of other programs fail in many harmless ways.
_rankenv_is_own() {
  [[ -n $1 && $1 != "${BASH_SOURCE[0]}" ]] &&
    [[ $1 == "$_rankenv_file" || ($1 != /* && -f $1) || (${1%/*} -ef ${0%/*} && ${1##*/} != .*) ]]
}

_rankenv_failed() {
  [[ $BASHPID == "$$" ]] && _rankenv_is_own "${BASH_SOURCE[1]-}" || return 0
  builtin printf '%s\0' =failed "${BASH_SOURCE[1]}" "$2" '' >&197
  exit "$1"
}

# The trace shows a variable that is given the value that it has here, which must still reach ranks
# that lack it. A script may turn the trace off, so this runs before each command.
_rankenv_trace() {
  case $BASH_COMMAND in
    module\ * | ml\ * | *modulecmd\ *) _rankenv_modules=$_rankenv_had_modules ;;
    conda\ *) _rankenv_conda=$_rankenv_had_conda ;;
  esac
  if [[ $BASHPID == "$$" ]] && _rankenv_is_own "${BASH_SOURCE[1]-}"; then
    builtin printf '%s\0' =command "${BASH_SOURCE[1]}" "${BASH_LINENO[0]}" "$BASH_COMMAND" >&197
  fi
  PS4=$'\1\2' BASH_XTRACEFD=198
  set -x
}

# The user's shell has conda as a function, which it doesn't export.
if [[ $(type -t conda) != function && -r ${CONDA_EXE%/bin/*}/etc/profile.d/conda.sh ]]; then
  conda() {
    # shellcheck source=/dev/null
    . "${CONDA_EXE%/bin/*}/etc/profile.d/conda.sh"
    conda "$@"
  }
fi

_rankenv_dump before
trap '_rankenv_finish $?' EXIT
trap '_rankenv_failed $? $LINENO' ERR
trap '_rankenv_trace "$_"' DEBUG # as the last word, $_ stays what it was
set -ET
# shellcheck source=/dev/null
. "$_rankenv_file"
_rankenv_finish $?
