# For a command that may set a trap or have local variables. See save.bash for @SAVE@.

# After `exit` in a function, its locals and its callers' still hide the globals. Each `unset`
# uncovers the next variable of that name, and the global one is known by a mark put on it.
__brood_drop_locals() {
  builtin set +u
  builtin mapfile -t __brood_names < <(builtin compgen -v)
  for __brood_name in "${__brood_names[@]}"; do
    [[ $__brood_name == __brood_* || $__brood_name == FUNCNAME || -R $__brood_name ]] && continue
    builtin declare -gt "$__brood_name"
    for __brood_level in "${FUNCNAME[@]}"; do
      [[ ${!__brood_name@a} == *t* ]] || builtin unset -v "$__brood_name"
    done
    builtin declare -g +t "$__brood_name"
  done
}

# The command's own EXIT trap would replace ours, so it is put between two saves: the second for
# what it changes, the first in case it calls `exit`.
trap() {
  { builtin local - __brood_item __brood_status=0; builtin set +eux; } 2>/dev/null
  if [[ $# == 0 || $1 == -p ]]; then
    __brood_item=$(builtin trap "$@" && builtin echo .) || builtin return
    __brood_item=${__brood_item//"trap -- '@SAVE@' EXIT"$'\n'}
    __brood_item=${__brood_item//'@SAVE@'$'\n'}
    __brood_item=${__brood_item//$'\n''@SAVE@'}
    builtin printf %s "${__brood_item%.}"
    builtin return
  fi
  [[ $1 == -[^-]* ]] && { builtin trap "$@"; builtin return; }
  [[ $1 == -- ]] && builtin shift
  [[ $# == 1 || ( $1 && $1 != *[^0-9]* ) ]] && builtin set -- - "$@"
  # Bash would undo a reset of the last three as this function returns, but not an empty action.
  # A RETURN trap would fire for this function, so the one that does only sets the real one.
  for __brood_item in "${@:2}"; do
    case ${__brood_item^^},$((BASHPID == $$)),$1 in
      0,1,- | EXIT,1,-) builtin trap -- '@SAVE@' EXIT ;;
      0,1,* | EXIT,1,*) builtin trap -- '@SAVE@'$'\n'"$1"$'\n''@SAVE@' EXIT ;;
      ERR,?,- | DEBUG,?,- | RETURN,?,-) builtin trap '' "$__brood_item" ;;
      RETURN,*) builtin trap -- "{ builtin trap -- ${1@Q} RETURN; }" RETURN ;;
      *) builtin trap -- "$1" "$__brood_item" || __brood_status=$? ;;
    esac
  done >/dev/null
  { builtin return "$__brood_status"; } >/dev/null
}
