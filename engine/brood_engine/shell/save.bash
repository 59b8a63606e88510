# Saves the state as the command ends. @FILE@ stands for the file to append to, and @SAVE@ for a
# call of __brood_save that shows nothing, keeps $?, and does not set off errexit or an ERR trap.
# It all uses builtins, by way of `builtin`, since the command may define functions of any name.

# The fields that dump.py reads.
__brood_dump() {
  builtin declare -p; builtin printf '\0'
  builtin declare -F; builtin printf '\0'
  builtin declare -f; builtin printf '\0'
  builtin alias -p; builtin printf '\0'
  builtin dirs -l -p; builtin printf '\0'
  builtin pwd; builtin printf '\0'
  builtin umask; builtin printf '\0%s\0end\0' "$BASHOPTS:$SHELLOPTS"
}

__brood_save() {
  builtin local __brood_status=$?
  builtin trap '' XFSZ  # or `ulimit -f` would turn the dump into a death by signal
  if [[ ${FUNCNAME[1]-source} == source && ${#FUNCNAME[@]} -lt 3 ]]; then
    __brood_dump
  else
    (builtin declare -F __brood_drop_locals >/dev/null && __brood_drop_locals; __brood_dump)
  fi >>@FILE@
  builtin trap - XFSZ
  builtin return "$__brood_status"
}
