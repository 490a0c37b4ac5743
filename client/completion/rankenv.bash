# Completion for rankenv in bash. libexec/rankenv/complete does the thinking.
# shellcheck shell=bash

# bash splits words at "=" and ":" too. This joins them again, and notes where each began.
_rankenv_split() {
  local i rest=${COMP_LINE:0:COMP_POINT} piece
  for ((i = 0; i <= COMP_CWORD; i++)); do
    if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then
      words+=("") starts+=("$i")
      rest=${rest#"${rest%%[![:space:]]*}"}
    fi
    piece=${rest:0:${#COMP_WORDS[i]}}
    words[${#words[@]} - 1]+=$piece
    rest=${rest:${#piece}}
  done
}

_rankenv_command() {
  if declare -F _command_offset >/dev/null; then
    _command_offset "${starts[$1]}"
  elif (($1 == ${#words[@]} - 1)); then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
  else
    compopt -o default
  fi
}

_rankenv_words() {
  local word
  for word in "${@%%$'\t'*}"; do
    [[ $word == *= ]] || printf -v word %q "$word"
    [[ $word != "$current"* ]] || COMPREPLY+=("$word")
  done
  [[ ${COMPREPLY[*]} != *= ]] || compopt -o nospace
}

_rankenv() {
  local current=$2 program=${1/#\~/$HOME} words=() starts=() answer=()
  COMPREPLY=()
  program=$(type -P -- "$program") && program=$(realpath -- "$program") || return
  _rankenv_split
  mapfile -t answer < <("${program%/*}/../libexec/rankenv/complete" "$program" "${words[@]:1}" \
    2>/dev/null)
  case ${answer[0]-} in
  words) _rankenv_words "${answer[@]:1}" ;;
  command\ *) _rankenv_command "${answer[0]#* }" ;;
  file) compopt -o default ;;
  folder) compopt -o dirnames ;;
  variable) mapfile -t COMPREPLY < <(compgen -e -- "$current") ;;
  host) mapfile -t COMPREPLY < <(compgen -A hostname -- "$current") ;;
  esac
}

complete -F _rankenv rankenv
