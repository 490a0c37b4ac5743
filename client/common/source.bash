# shellcheck shell=bash
# Sources the script in RANKENV_SOURCE_FILE, and reports on the descriptor in RANKENV_SOURCE_FD.
# A report is entries that end with NUL, in sections; "=NAME" starts one. source.c reads it.
_rankenv_file=$RANKENV_SOURCE_FILE _rankenv_fd=$RANKENV_SOURCE_FD
unset RANKENV_SOURCE_FILE RANKENV_SOURCE_FD
declare -A _rankenv_said=()

_rankenv_dump() {
  builtin printf '=%s\0' "$1"
  /usr/bin/env -0
} >&"$_rankenv_fd"

# A module that this shell has loaded already changes nothing, yet the ranks need it. So does an
# active conda environment. Taking them out shows which values are theirs.
_rankenv_dump_unloaded() (
  for command in "${!_rankenv_said[@]}"; do
    case $command in
      module\ * | ml\ *) modules=$_rankenv_had_modules ;;
      conda\ *) conda=$_rankenv_had_conda ;;
    esac
  done
  [[ -n ${modules-}${conda-} ]] || exit 0
  [[ -z ${modules-} ]] || module purge
  [[ -z ${conda-} ]] || conda deactivate
  _rankenv_dump unloaded
) >/dev/null 2>&1

_rankenv_finish() {
  set +aeuxT
  trap - DEBUG ERR
  [[ $(trap -p EXIT) != *_rankenv_finish* ]] || trap - EXIT
  (($1 == 0)) || exit "$1"
  _rankenv_dump after
  _rankenv_dump_unloaded
  builtin printf '%s\0' =commands "${!_rankenv_said[@]}" =end >&"$_rankenv_fd"
  exit 0
}

# Only the script's own commands count: the files that it sources fail in many harmless ways.
# shellcheck disable=SC2317 # a trap calls it
_rankenv_failed() {
  ((${#BASH_SOURCE[@]} == _rankenv_depth)) || return 0
  builtin printf '%s\0' =failed "$2" >&"$_rankenv_fd"
  exit "$1"
}

_rankenv_had_modules=${LOADEDMODULES-} _rankenv_had_conda=${CONDA_PREFIX-}
_rankenv_depth=$((${#BASH_SOURCE[@]} + 2))
_rankenv_dump before
trap '_rankenv_finish $?' EXIT
trap '_rankenv_failed $? $LINENO' ERR
# A variable that is given the value that it has here must still reach ranks that lack it. Passing
# $_ along keeps it for the script.
trap 'case $BASH_COMMAND in export\ * | declare\ -*x* | unset\ * | module\ * | ml\ * | conda\ *)
  : "${_rankenv_said[$BASH_COMMAND]=}" "$_" ;; esac' DEBUG
set -T
# shellcheck source=/dev/null
. "$_rankenv_file"
_rankenv_finish $?
